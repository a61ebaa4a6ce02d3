"""Token buckets. state/redis/admission.lua does the same sums in Redis, so change the two together."""

from msgspec import Struct

_ROUNDING = 1e-6


class Bucket(Struct, gc=False):
    """Counts what is used, not what is left, so that a changed limit needs no conversion."""

    used: float
    since: float  # refilling starts here, which can be in the future
    rate: float  # per second

    def refill(self, rate: float, now: float) -> None:
        """A lowered rate does not bring back what had drained at the old one."""
        if (elapsed := now - self.since) > 0:
            left = self.used - elapsed * rate
            self.used = left if left > 0 and self.used > elapsed * self.rate else 0.0
            self.since = now
        self.rate = rate

    def wait_for(self, cost: float, capacity: float, now: float) -> float:
        """A cost over the capacity needs the whole bucket, and leaves a debt."""
        shortfall = self.used + min(cost, capacity) - capacity
        return self.since - now + shortfall / self.rate if shortfall > _ROUNDING else 0

    def take(self, cost: float, lag: float, now: float) -> None:
        """An unused bucket starts to refill `lag` seconds late."""
        if self.used == 0:
            self.since = now + lag
        self.used += cost

    def unused_at(self) -> float:
        return self.since + self.used / self.rate
