"""Token buckets. state/redis/admission.lua does the same sums in Redis, so change the two together."""

from dataclasses import dataclass

_ROUNDING = 1e-6


@dataclass(slots=True)
class Bucket:
    """Counts what is used, not what is left, so that a changed limit needs no conversion."""

    used: float
    since: float  # refilling starts here, which can be in the future

    def refill(self, rate: float, now: float) -> None:
        if now > self.since:
            self.used = max(0.0, self.used - (now - self.since) * rate)
            self.since = now

    def wait_for(self, cost: float, rate: float, capacity: float, now: float) -> float:
        """A cost over the capacity needs the whole bucket, and leaves a debt."""
        shortfall = self.used + min(cost, capacity) - capacity
        return self.since - now + shortfall / rate if shortfall > _ROUNDING else 0

    def take(self, cost: float, lag: float, now: float) -> None:
        """An unused bucket starts to refill `lag` seconds late."""
        if self.used == 0:
            self.since = now + lag
        self.used += cost

    def unused_at(self, rate: float) -> float:
        return self.since + self.used / rate
