"""Recent calls and retries, for keeping the second to a share of the first."""

from collections import deque
from dataclasses import dataclass

_SLICES = 20


@dataclass(slots=True)
class _Slice:
    start: float
    calls: int = 0
    retries: int = 0


class RetryWindow:
    def __init__(self) -> None:
        self._slices: deque[_Slice] = deque()

    def note_call(self, window: float, now: float) -> None:
        self._current(window, now).calls += 1

    def take_retry(self, percent: float, floor: int, window: float, now: float) -> bool:
        current = self._current(window, now)
        allowed = max(floor, sum(part.calls for part in self._slices) * percent / 100)
        if sum(part.retries for part in self._slices) + 1 > allowed:
            return False
        current.retries += 1
        return True

    def _current(self, window: float, now: float) -> _Slice:
        slices = self._slices
        while slices and slices[0].start <= now - window:
            slices.popleft()
        if not slices or now - slices[-1].start >= window / _SLICES:
            slices.append(_Slice(now))
        return slices[-1]
