"""Single flight within one worker: identical calls wait for the first one, and share its answer."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from gateway.config.policy import QueueLimits

# How the leading call ended: with the values, or "left" if its caller went away, "failed" if it raised, and "unshared"
# if it has no answer that others may have.
LeaderOutcome: TypeAlias = Literal["left", "failed", "unshared"] | list[bytes]


@dataclass(slots=True)
class LeaderCall:
    """The call that the identical ones wait for. It sets `ending` before it leaves `SingleFlightGroup.lead`."""

    ending: LeaderOutcome = "left"
    done: asyncio.Event = field(default_factory=asyncio.Event)


class SingleFlightGroup:
    """The leading calls by name. The calls that wait for them are bounded by the same limits as the queue."""

    def __init__(self, limits: QueueLimits) -> None:
        self.limits = limits
        self._leaders: dict[str, LeaderCall] = {}
        self._waiting = self._waiting_bytes = 0

    def __contains__(self, name: str) -> bool:
        return name in self._leaders

    @contextmanager
    def lead(self, name: str) -> Iterator[LeaderCall]:
        """Be the leader under this name for the length of the block."""
        leader = self._leaders[name] = LeaderCall()
        try:
            yield leader
        except Exception:
            leader.ending = "failed"
            raise
        finally:
            del self._leaders[name]
            leader.done.set()

    async def follow(self, name: str, seconds: float, size: int) -> LeaderOutcome:
        """Wait for the leader and return its outcome, or "unshared" if the wait runs out or too many calls wait.

        `size` is the number of bytes that the waiting call holds.
        """
        leader = self._leaders[name]
        if self._waiting >= self.limits.max_calls or self._waiting_bytes + size > self.limits.max_bytes:
            return "unshared"
        self._waiting += 1
        self._waiting_bytes += size
        try:
            async with asyncio.timeout(seconds):
                await leader.done.wait()
        except TimeoutError:
            return "unshared"
        finally:
            self._waiting -= 1
            self._waiting_bytes -= size
        return leader.ending
