"""The simulator's own limits on requests and tokens."""

import math
from dataclasses import dataclass

from gateway.model.clock import Clock
from gateway.simulator.errors import Refusal

# Calls that left a client evenly spaced arrive a little bunched. Each bucket holds this much extra refill.
JITTER_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Reading:
    """A limit as response headers report it."""

    name: str
    per_minute: int
    remaining: int
    full_in: float


class Bucket:
    def __init__(self, name: str, per_minute: int, burst: float, clock: Clock) -> None:
        self.name = name
        self.per_minute = per_minute
        self._rate = per_minute / 60
        self._capacity = burst + self._rate * JITTER_SECONDS
        self._now = clock.now
        self._used = 0.0
        self._used_at = clock.now()

    def wait_for(self, amount: int) -> float:
        shortfall = self._refill() + amount - self._capacity
        return shortfall / self._rate if shortfall > 1e-9 else 0

    def take(self, amount: int) -> None:
        self._used = self._refill() + amount

    def read(self) -> Reading:
        used = self._refill()
        # Providers report against the whole minute, also when they enforce it by the second.
        remaining = 0 if self.wait_for(1) else max(0, self.per_minute - math.ceil(used))
        return Reading(self.name, self.per_minute, remaining, used / self._rate)

    def _refill(self) -> float:
        now = self._now()
        self._used = max(0.0, self._used - (now - self._used_at) * self._rate)
        self._used_at = now
        return self._used


class Quota:
    def __init__(self, rpm: int | None, tpm: int | None, clock: Clock) -> None:
        self._requests = Bucket("requests", rpm, max(1, rpm / 60), clock) if rpm else None
        self._tokens = Bucket("tokens", tpm, tpm, clock) if tpm else None

    def admit(self, tokens: int) -> None:
        """Takes one request and the tokens, or takes nothing and raises a 429."""
        if self._tokens and tokens > self._tokens.per_minute:
            message = f"Request too large: it needs {tokens} tokens; the limit is {self._tokens.per_minute} a minute."
            raise Refusal(429, message, exhausted="tokens")
        costs = [(bucket, cost) for bucket, cost in ((self._requests, 1), (self._tokens, tokens)) if bucket]
        waits = {bucket: wait for bucket, cost in costs if (wait := bucket.wait_for(cost))}
        if waits:
            slowest = max(waits, key=waits.__getitem__)
            message = f"Rate limit reached: {slowest.per_minute} {slowest.name} a minute."
            raise Refusal(429, message, retry_after=waits[slowest], exhausted=slowest.name)
        for bucket, cost in costs:
            bucket.take(cost)

    def charge(self, tokens: int) -> None:
        """Output that is already generated cannot be refused, so it may leave a debt."""
        if self._tokens:
            self._tokens.take(tokens)

    def readings(self) -> list[Reading]:
        return [bucket.read() for bucket in (self._requests, self._tokens) if bucket]
