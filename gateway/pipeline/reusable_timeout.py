"""A timeout that is cheap enough to set again for every chunk of a stream."""

import asyncio
import math


class ReusableTimeout:
    """Raises TimeoutError in a `with` block that outlasts the deadline, as `asyncio.timeout` does.

    `asyncio.timeout` makes a new timer for every block and every new deadline. This keeps one timer and, when that
    fires, checks whether the deadline has moved. It serves one block at a time, and must be closed after the last.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadline = self._timer_due = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[object] | None = None  # the task that is in the block
        self._earlier_cancellations = 0  # those that the task had already caught when it entered the block
        self._has_expired = False

    def expire_in(self, seconds: float) -> "ReusableTimeout":
        """Set the deadline of the block that is running, or else of the next one."""
        self._deadline = self._loop.time() + seconds
        if self._deadline < self._timer_due:
            self._set_timer()
        return self

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def __enter__(self) -> None:
        self._task = task = asyncio.current_task(self._loop)
        assert task
        self._earlier_cancellations = task.cancelling()

    def __exit__(self, error_type: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        task, self._task = self._task, None
        if task and self._has_expired:
            self._has_expired = False
            # If something else has cancelled the task as well, that cancellation must go on.
            if task.uncancel() <= self._earlier_cancellations and error_type is asyncio.CancelledError:
                raise TimeoutError from error

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_at(self._deadline, self._on_timer), self._deadline

    def _on_timer(self) -> None:
        if self._task and self._deadline > self._timer_due:
            self._set_timer()
            return
        self._timer, self._timer_due = None, math.inf
        if self._task and not self._has_expired:
            self._has_expired = True
            self._task.cancel()
