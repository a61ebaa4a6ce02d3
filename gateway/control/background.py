"""Ties background jobs to the life of a block, and restarts a job that crashes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeAlias

log = logging.getLogger("gateway.control")

RESTART_DELAY = 1.0

BackgroundJob: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


@asynccontextmanager
async def in_background(*jobs: BackgroundJob) -> AsyncIterator[None]:
    """Run the jobs while the block runs. Then cancel them, and wait until they have stopped.

    A job that raises an exception is logged, and called again after RESTART_DELAY. A job that returns is done.
    """
    tasks = [asyncio.create_task(_restart_on_error(job)) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _restart_on_error(job: BackgroundJob) -> None:
    while True:
        work = job()
        try:
            await work
            return
        except Exception:
            log.exception("a background job failed", extra={"fields": {"job": getattr(work, "__qualname__", "")}})
        # A job's clean-up can raise in place of the cancellation, and the job must then stay stopped.
        if (task := asyncio.current_task()) and task.cancelling():
            return
        await asyncio.sleep(RESTART_DELAY)
