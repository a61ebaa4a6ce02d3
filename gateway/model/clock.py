import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Clock:
    """Seconds: `now` for durations and deadlines, `wall` since the epoch."""

    now: Callable[[], float] = time.monotonic
    wall: Callable[[], float] = time.time
