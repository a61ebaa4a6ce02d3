"""Runs blocking database work off the event loop, with a bounded queue and a timeout."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from gateway.ledger.errors import LedgerUnavailable, cause_of

T = TypeVar("T")

THREADS = 2
MAX_WAITING = 10_000


class DatabaseExecutor:
    """A few threads for one kind of database work: a bulkhead, so that a slow kind cannot hold up the others."""

    def __init__(self, name: str) -> None:
        self._name = f"ledger-{name}"
        self._slots = asyncio.Semaphore(THREADS)
        self._waiting = 0

    async def run(self, work: Callable[[], T], seconds: float) -> T:
        """Return the result of `work`. Raise LedgerUnavailable if the database fails or `seconds` pass."""
        if self._waiting >= MAX_WAITING:
            raise _unavailable("too much work is waiting for it")
        self._waiting += 1
        try:
            async with asyncio.timeout(seconds):
                await self._slots.acquire()
                job = self._start(work)
                await asyncio.wait([job])
            return job.result()
        except TimeoutError:
            raise _unavailable("it took too long") from None
        except IntegrityError:
            raise  # The database is healthy, and only the caller knows what a violated constraint means.
        except (SQLAlchemyError, OSError) as error:
            raise _unavailable(cause_of(error)) from None
        finally:
            self._waiting -= 1

    def _start(self, work: Callable[[], T]) -> asyncio.Future[T]:
        def work_into_result() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        result: Future[T] = Future()
        job = asyncio.wrap_future(result)
        # The slot is freed when the thread ends, not when its caller gives up, so abandoned work cannot pile up.
        job.add_done_callback(self._on_done)
        try:
            # Unlike ThreadPoolExecutor's threads, a daemon cannot keep the process alive when the database is stuck.
            threading.Thread(target=work_into_result, name=self._name, daemon=True).start()
        except RuntimeError as error:
            result.set_exception(_unavailable(cause_of(error)))
        return job

    def _on_done(self, job: asyncio.Future[Any]) -> None:
        self._slots.release()
        job.exception()  # Retrieve it, or asyncio would log the failure of abandoned work.


def _unavailable(cause: str) -> LedgerUnavailable:
    return LedgerUnavailable(f"The ledger's database did not answer: {cause}. Try again shortly.")
