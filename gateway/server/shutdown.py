"""Ends a worker without losing a call. uvicorn's own shutdown cannot end a stream with an error event."""

import asyncio
import logging

from gateway.model.errors import gateway_error
from gateway.pipeline.runtime import Runtime

log = logging.getLogger("gateway.server")

_LOOK_EVERY = 0.05


class Shutdown:
    def __init__(self) -> None:
        self.begun = asyncio.Event()
        self._hurried = False

    def begin_or_hurry(self) -> None:
        self._hurried |= self.begun.is_set()
        self.begun.set()

    def hurry(self) -> None:
        self._hurried = True
        self.begun.set()

    async def drain(self, runtime: Runtime) -> None:
        runtime.draining = True
        grace = runtime.policy.shutdown_grace
        log.info("shutting down", extra={"fields": {"calls_in_flight": len(runtime.calls), "grace_seconds": grace}})
        deadline = runtime.clock.now() + grace
        while runtime.calls and not self._hurried and runtime.clock.now() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)
        for call in list(runtime.calls):
            call.interrupt(gateway_error("draining", "This replica shut down before the call ended. Send it again."))
