"""Runs heavy reports in other processes.

A thread would not do: adding up rows in Python holds the interpreter lock, and every call would wait for it.
"""

import asyncio
import logging
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from gateway.console.reports import spend
from gateway.ledger.errors import LedgerError, Unavailable
from gateway.ledger.lane import Lane
from gateway.ledger.ledger import REPORT_TIMEOUT
from gateway.pipeline.runtime import Runtime

log = logging.getLogger("gateway.console")

P = ParamSpec("P")
T = TypeVar("T")

# -P keeps a file in the working folder from standing in for a module.
_COMMAND = [sys.executable, "-P", "-m", "gateway.console.reports.analyst"]


class Analysts:
    """As many as a lane has threads. Each starts when it is needed, and ends when it is idle or its worker is gone."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lane = Lane("console")
        self._idle: list[subprocess.Popen[bytes]] = []
        self._folder: Path | None = None
        self._warming: asyncio.Task[None] | None = None

    def warm_up(self) -> None:
        """Starting one takes longer than most reports, so the first starts while its operator is signing in."""

        async def start() -> None:
            with suppress(LedgerError):
                await self.run(spend.nothing)

        if not any(each.poll() is None for each in self._idle[:]) and (not self._warming or self._warming.done()):
            self._warming = asyncio.create_task(start())

    async def run(self, work: Callable[Concatenate[Connection, P], T], *arguments: P.args, **named: P.kwargs) -> T:
        """As `Ledger.analyse`. `work` is a module's function, and what goes in and out must be small enough to copy."""
        if self._folder is None:
            self._folder = Path(await self._runtime.ledger.read(lambda db: db.engine.url.database or "")).parent
        job = (self._folder, self._runtime.policy.ledger, REPORT_TIMEOUT, work, arguments, named)
        result: T = await self._lane.run(lambda: self._ask(pickle.dumps(job)), REPORT_TIMEOUT)
        return result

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
            raise Unavailable(
                "The report stopped before it was ready. Try again, or choose a shorter period."
            ) from None
        finally:
            watchdog.cancel()
        self._idle.append(process)
        if isinstance(error, RuntimeError):
            log.error("a report failed", extra={"fields": {"cause": str(error)}})  # its type and place, no more
        if error:
            raise error
        return result

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                _dismiss(process)
            return process
        return subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _dismiss(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
