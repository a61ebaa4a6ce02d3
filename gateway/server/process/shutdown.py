"""Ends a worker without losing a call. uvicorn's own shutdown cannot end a stream with an error event."""

import asyncio
import logging
from collections.abc import Callable

from gateway.model.clock import Clock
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

    async def drain(self, runtime: Runtime, is_writing: Callable[[], bool]) -> None:
        """A call is settled before its last bytes go out, and a slow reader may need the grace for those."""
        delay, grace = runtime.policy.shutdown_delay, runtime.policy.shutdown_grace
        fields = {"calls_in_flight": len(runtime.calls), "delay_seconds": delay, "grace_seconds": grace}
        log.info("shutting down", extra={"fields": fields})
        # A load balancer goes on sending calls until it has noticed.
        runtime.ready = False
        await self._wait(runtime.clock, delay, lambda: True)
        runtime.draining = True
        await self._wait(runtime.clock, grace, lambda: bool(runtime.calls) or is_writing())
        for call in list(runtime.calls):
            call.interrupt(gateway_error("draining", "This replica shut down before the call ended. Send it again."))

    async def _wait(self, clock: Clock, seconds: float, has_reason: Callable[[], bool]) -> None:
        deadline = clock.now() + seconds
        while has_reason() and not self._hurried and clock.now() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)
