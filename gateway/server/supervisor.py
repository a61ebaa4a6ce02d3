"""Runs several workers on one socket, replaces any that dies, and passes signals on."""

import contextlib
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from gateway.config.faults import PolicyError
from gateway.config.reload import PolicySource
from gateway.ledger.errors import LedgerError
from gateway.telemetry.logs import Log
from gateway.telemetry.workers import folder_of, new_run

log = logging.getLogger("gateway.server")

_CANNOT_START = 3
_REPLACE_AFTER = 1.0


class Supervisor:
    def __init__(self, policies: Path, data_dir: Path, listener: socket.socket, count: int) -> None:
        run = new_run()
        self._arguments = policies, data_dir, listener, count, run
        self._metrics_folder = folder_of(data_dir, run)
        self._count = count
        self._workers: list[BaseProcess] = []
        self._stopping = False

    def run(self) -> bool:
        """Returns after a shutdown; false if no worker could start."""
        Log().install()
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, lambda *_: self._signal_workers(signal.SIGHUP))
        try:
            return self._keep_workers()
        finally:
            shutil.rmtree(self._metrics_folder, ignore_errors=True)

    def _keep_workers(self) -> bool:
        while self._workers or not self._stopping:
            while len(self._workers) < self._count and not self._stopping:
                self._start_worker()
            wait([worker.sentinel for worker in self._workers], timeout=1)
            ended = [worker for worker in self._workers if not worker.is_alive()]
            self._workers = [worker for worker in self._workers if worker not in ended]
            if ended and not self._stopping:
                # While others still serve the last good policy, a faulty one is no reason to give up.
                if not self._workers and all(worker.exitcode == _CANNOT_START for worker in ended):
                    return False
                exits = [worker.exitcode for worker in ended]
                log.error("a worker ended and will be replaced", extra={"fields": {"exit_codes": exits}})
                time.sleep(_REPLACE_AFTER)
        return True

    def _start_worker(self) -> None:
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=self._arguments)
        # Inherited, so that a reload does not kill a worker that is still starting.
        on_reload = signal.signal(signal.SIGHUP, signal.SIG_IGN)
        worker.start()
        signal.signal(signal.SIGHUP, on_reload)
        self._workers.append(worker)
        if self._stopping:
            worker.terminate()

    def _stop(self, *_: object) -> None:
        self._signal_workers(signal.SIGQUIT if self._stopping else signal.SIGTERM)
        self._stopping = True

    def _signal_workers(self, number: int) -> None:
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.pid, number)


def _work(policies: Path, data_dir: Path, listener: socket.socket, count: int, run: str) -> None:
    from gateway.server.worker import run_worker

    supervisor = multiprocessing.parent_process()
    assert supervisor
    try:
        run_worker(PolicySource(policies), data_dir, listener, workers=count, run=run, supervisor=supervisor.sentinel)
    except (PolicyError, LedgerError) as error:
        print(error, file=sys.stderr)
        sys.exit(_CANNOT_START)
