"""The calls of this worker that identical ones can wait for."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from gateway.config.policy import QueueLimits

# left: its caller went away. unshared: it has no answer that others may have.
LeaderOutcome: TypeAlias = Literal["left", "failed", "unshared"] | list[bytes]


@dataclass(slots=True)
class LeaderCall:
    ending: LeaderOutcome = "left"
    landed: asyncio.Event = field(default_factory=asyncio.Event)


class SingleFlightGroup:
    def __init__(self, limits: QueueLimits) -> None:
        self.limits = limits
        self._flights: dict[str, LeaderCall] = {}
        self._waiting = self._waiting_bytes = 0

    def __contains__(self, name: str) -> bool:
        return name in self._flights

    @contextmanager
    def lead(self, name: str) -> Iterator[LeaderCall]:
        flight = self._flights[name] = LeaderCall()
        try:
            yield flight
        except Exception:
            flight.ending = "failed"
            raise
        finally:
            del self._flights[name]
            flight.landed.set()

    async def follow(self, name: str, seconds: float, size: int) -> LeaderOutcome:
        """`size` is the bytes that the waiting call holds."""
        flight = self._flights[name]
        if self._waiting >= self.limits.max_calls or self._waiting_bytes + size > self.limits.max_bytes:
            return "unshared"
        self._waiting += 1
        self._waiting_bytes += size
        try:
            async with asyncio.timeout(seconds):
                await flight.landed.wait()
        except TimeoutError:
            return "unshared"
        finally:
            self._waiting -= 1
            self._waiting_bytes -= size
        return flight.ending
