"""A timeout that does not blame Redis for a stall of this worker's event loop."""

import asyncio

# The wait ends in short steps. Each is a turn of the loop, in which a reply that has arrived can be read.
_STEPS, _STEP = 4, 0.02


class Patience:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        due = self._loop.time() + self._seconds - _STEPS * _STEP
        self._timer = self._loop.call_at(due, self._make_up_for_lag, due)

    async def __aexit__(self, *error: object) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*error)  # type: ignore[arg-type]

    def _make_up_for_lag(self, due: float) -> None:
        lag = min(max(0, self._loop.time() - due), self._seconds)
        self._timer = self._loop.call_later(lag + _STEP, self._step, _STEPS - 1)

    def _step(self, left: int) -> None:
        if left:
            self._timer = self._loop.call_later(_STEP, self._step, left - 1)
        else:
            self._timeout.reschedule(self._loop.time())
