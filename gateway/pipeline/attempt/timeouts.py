import asyncio
import math
from types import TracebackType

from gateway.model.clock import Clock


class Watchdog:
    """A timeout that can be put off at every chunk for the price of an assignment. Raises TimeoutError."""

    __slots__ = ("_barked", "_deadline", "_last_moment", "_now", "_task", "_timer", "_wakes_at", "name", "seconds")

    def __init__(self, clock: Clock, last_moment: float) -> None:
        self.name = ""  # of the timeout that is running
        self.seconds = 0.0
        self._now = clock.now
        self._last_moment = last_moment
        self._deadline = self._wakes_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._barked = False
        task = asyncio.current_task()
        assert task
        self._task = task

    @property
    def hit_last_moment(self) -> bool:
        return self._deadline >= self._last_moment

    def allow(self, name: str, seconds: float) -> None:
        self.name, self.seconds = name, seconds
        self._deadline = min(self._now() + seconds, self._last_moment)
        if self._deadline < self._wakes_at:
            self._set_timer()

    def put_off(self, now: float) -> None:
        """Starts the timeout that is running again."""
        later = now + self.seconds
        self._deadline = later if later < self._last_moment else self._last_moment

    def rest(self) -> None:
        """Until the next `allow`, only the last moment counts."""
        self._deadline = self._last_moment

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._timer:
            self._timer.cancel()
        if self._barked and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise TimeoutError from None

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._wakes_at = self._deadline
        self._timer = self._task.get_loop().call_later(self._deadline - self._now(), self._wake)

    def _wake(self) -> None:
        if self._deadline > self._wakes_at:
            self._set_timer()
        else:
            self._barked = True
            self._task.cancel()
