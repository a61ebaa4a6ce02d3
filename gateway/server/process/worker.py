"""One process that serves calls."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from gateway import __version__
from gateway.config.reload import PolicySource
from gateway.control.waiting_calls import journaling_waiting_calls
from gateway.ledger.errors import RecordsLost
from gateway.server.app import create_app
from gateway.server.process.connection import GuardedConnection
from gateway.server.process.listener import BACKLOG, address_of
from gateway.server.process.shutdown import Shutdown
from gateway.server.process.tuning import share_one_heap
from gateway.server.services import open_runtime
from gateway.telemetry.logs import JsonLog

log = logging.getLogger("gateway.server")

# Longer than load balancers keep an idle connection (Google's: 600 s), so that none is closed just as it is reused.
KEEP_ALIVE = 620
_LAST_WRITES = 3


class _WorkerServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Left to `Shutdown`."""
        yield

    def is_writing(self) -> bool:
        return any(connection.transport.get_write_buffer_size() for connection in self.server_state.connections)


def run_worker(
    source: PolicySource,
    data_dir: Path,
    listener: socket.socket,
    *,
    workers: int = 1,
    run: str | None = None,
    supervisor: int | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Serve until a shutdown, and then raise RecordsLost if any record has been lost since the start.

    `supervisor` is a descriptor that becomes readable when that process dies.
    """
    share_one_heap()
    call_log = JsonLog()
    call_log.install()
    try:
        with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
            runner.run(_serve(source, data_dir, listener, call_log, workers, run, supervisor, on_ready))
    finally:
        call_log.close()


async def _serve(
    source: PolicySource,
    data_dir: Path,
    listener: socket.socket,
    call_log: JsonLog,
    workers: int,
    run: str | None,
    supervisor: int | None,
    on_ready: Callable[[], None],
) -> None:
    shutdown = Shutdown()
    _listen_for_signals(source, shutdown, supervisor)
    async with open_runtime(source, data_dir, call_log, workers, run) as runtime:
        config = uvicorn.Config(
            create_app(runtime),
            http=GuardedConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=_LAST_WRITES,
        )
        server = _WorkerServer(config)
        # What exists by now lives for good. Without this, every full collection would walk it and stall the streams.
        gc.freeze()
        identity = {"address": address_of(listener), "version": __version__, "pid": os.getpid()}
        log.info("listening", extra={"fields": identity})
        on_ready()
        with journaling_waiting_calls(runtime):
            serving = asyncio.create_task(server.serve([listener]))
            serving.add_done_callback(lambda _: shutdown.hurry())
            await shutdown.begun.wait()
            await shutdown.drain(runtime, server.is_writing)
            server.should_exit = True
            await serving
    if lost := runtime.ledger.health().dropped_lines:
        log.error("stopped with records lost", extra={"fields": {"records": lost}})
        raise RecordsLost(
            f"Records of calls that reached neither the journal nor the database: {lost}. "
            "The log's `call` lines have them, and its errors give the cause."
        )
    log.info("stopped")


def _listen_for_signals(source: PolicySource, shutdown: Shutdown, supervisor: int | None) -> None:
    loop = asyncio.get_running_loop()
    # A terminal or systemd signals workers as well as their supervisor, so only the supervisor counts signals.
    on_stop = shutdown.begin_or_hurry if supervisor is None else shutdown.begun.set
    loop.add_signal_handler(signal.SIGTERM, on_stop)
    loop.add_signal_handler(signal.SIGINT, on_stop)
    loop.add_signal_handler(signal.SIGQUIT, shutdown.hurry)
    loop.add_signal_handler(signal.SIGHUP, source.request_reload)
    if supervisor is not None:

        def on_orphaned() -> None:
            loop.remove_reader(supervisor)
            shutdown.hurry()

        loop.add_reader(supervisor, on_orphaned)
