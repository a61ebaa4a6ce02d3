"""A worker's end: starts the processes, and hands them jobs."""

import asyncio
import logging
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from starlette.requests import Request

from gateway.control.reports.process import IDLE_SECONDS
from gateway.ledger.db.executor import DatabaseExecutor
from gateway.ledger.errors import LedgerError, LedgerUnavailable
from gateway.ledger.ledger import REPORT_TIMEOUT
from gateway.pipeline.runtime import Runtime
from gateway.rules.prompts.rollout import Prompt

log = logging.getLogger("gateway.reports")

P = ParamSpec("P")
T = TypeVar("T")

# -P keeps a file in the working folder from standing in for a module.
_COMMAND = [sys.executable, "-P", "-m", "gateway.control.reports.process"]
# Not one that is about to end, which a report that is fetched every hour would meet.
_REUSED_FOR = IDLE_SECONDS - 60
_USUAL_LAG = 2.0


class ReportPool:
    """As many as a lane has threads. Each starts when it is needed, and ends when it is idle or its worker is gone."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lane = DatabaseExecutor("analyst")
        self._idle: list[tuple[subprocess.Popen[bytes], float]] = []  # each with when its last job ended
        self._warming: asyncio.Task[None] | None = None

    def warm_up(self, work: Callable[[Connection], None]) -> None:
        """Starting one takes longer than most reports. `work` makes it import what they need."""

        async def start() -> None:
            with suppress(LedgerError):
                await self.run(work)

        if not any(each.poll() is None for each, _ in self._idle[:]) and (not self._warming or self._warming.done()):
            self._warming = asyncio.create_task(start())

    async def run(self, work: Callable[Concatenate[Connection, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        """As `Ledger.analyse`. `work` is a module's function, and what goes in and out must be small enough to copy."""
        job = (self._runtime.ledger.data_dir, self._runtime.policy.ledger, REPORT_TIMEOUT, work, arguments, named)
        result: T = await self._lane.run(lambda: self._ask(pickle.dumps(job)), REPORT_TIMEOUT)
        return result

    def lagging_workers(self) -> dict[str, str]:
        """For a spend report, since another process cannot see how far this worker's journal is drained."""
        is_behind = self._runtime.ledger.health().oldest_undrained_seconds > _USUAL_LAG
        return {f"of {self._runtime.replica}": "its worker is behind"} if is_behind else {}

    def _ask(self, job: bytes) -> Any:
        process = self._take()
        assert process.stdin and process.stdout
        watchdog = threading.Timer(REPORT_TIMEOUT, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(job)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _dismiss(process)
            raise LedgerUnavailable(
                "The report stopped before it was ready. Try again, or choose a shorter period."
            ) from None
        finally:
            watchdog.cancel()
        self._idle.append((process, time.monotonic()))
        if isinstance(error, RuntimeError):
            log.error("a report failed", extra={"fields": {"cause": str(error)}})  # its type and place, no more
        if error:
            raise error
        return result

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while True:
                process, idle_since = self._idle.pop()
                if process.poll() is None and time.monotonic() - idle_since < _REUSED_FOR:
                    return process
                _dismiss(process)
        return subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def report_pool_of(request: Request) -> ReportPool:
    """Those of the worker that serves this request."""
    state = request.app.state
    if not hasattr(state, "analysts"):
        state.analysts = ReportPool(state.runtime)
    analysts: ReportPool = state.analysts
    return analysts


def picklable_prompt(prompt: Prompt | None) -> Prompt | None:
    """Without its compiled templates, which cannot be sent to another process."""
    if prompt is None:
        return None
    versions = {number: replace(version, system=None, messages=()) for number, version in prompt.versions.items()}
    return replace(prompt, versions=versions, pins={})


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
