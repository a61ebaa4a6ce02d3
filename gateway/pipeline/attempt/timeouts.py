"""The timeouts of one attempt: `first_token`, `attempt`, `idle` or `probe`, each within the call's `total`."""

import asyncio
import math

from gateway.model.clock import Clock


class AttemptTimer:
    """Moves an `asyncio.timeout` as the attempt goes on, and remembers which of the timeouts it stands for."""

    def __init__(self, timeout: asyncio.Timeout, clock: Clock, call_deadline: float) -> None:
        self.name = ""
        self.seconds = 0.0
        self.ends_at_call_deadline = True
        self._timeout = timeout
        self._now = clock.now
        self._loop_time = asyncio.get_running_loop().time
        self._call_deadline = call_deadline

    def start(self, name: str, seconds: float) -> None:
        """Replace the running timeout with this one."""
        self.name, self.seconds = name, seconds
        self._expire_in(seconds)

    def pause(self) -> None:
        """Let only the call's deadline count until the next `start`."""
        self._expire_in(math.inf)

    def _expire_in(self, seconds: float) -> None:
        left = self._call_deadline - self._now()
        self.ends_at_call_deadline = seconds >= left
        self._timeout.reschedule(self._loop_time() + min(seconds, left))
