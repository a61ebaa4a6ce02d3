"""Bounds one worker's waiting calls. When it is full, the tenant that has the most there gives way."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from gateway.config.policy import QueueLimits

QueueBound: TypeAlias = Literal["calls", "bytes"]


@dataclass(slots=True, eq=False)
class QueueSlot:
    tenant: str
    size: int
    wake: Callable[[], None]  # called when it is lost
    lost_for: QueueBound | None = None

    def weight(self, measure: QueueBound) -> int:
        return 1 if measure == "calls" else self.size


@dataclass(slots=True)
class _TenantSlots:
    seats: dict[QueueSlot, None] = field(default_factory=dict)  # oldest first
    bytes: int = 0

    def weight(self, measure: QueueBound) -> int:
        return len(self.seats) if measure == "calls" else self.bytes


class QueueCapacity:
    def __init__(self, limits: QueueLimits) -> None:
        self.limits = limits
        self.calls = 0
        self.bytes = 0
        self._shares: dict[str, _TenantSlots] = {}

    def most(self, measure: QueueBound) -> int:
        return self.limits.max_calls if measure == "calls" else self.limits.max_bytes

    def take(self, seat: QueueSlot) -> QueueBound | None:
        """Gives the bound that keeps the call out, if any. Nobody is displaced in vain."""
        losers: dict[QueueSlot, QueueBound] = {}
        totals: tuple[tuple[QueueBound, int], ...] = (("bytes", self.bytes), ("calls", self.calls))
        for measure, total in totals:
            # After a reload has lowered the bound, a call makes room for itself and no more.
            excess = seat.weight(measure) - max(0, self.most(measure) - total)
            excess -= sum(loser.weight(measure) for loser in losers)
            candidates = self._giving_way_to(seat, measure, losers)
            while excess > 0:
                if (loser := next(candidates, None)) is None:
                    return measure
                losers[loser] = measure
                excess -= loser.weight(measure)
        for loser, measure in losers.items():
            self.leave(loser)
            loser.lost_for = measure
            loser.wake()
        share = self._shares.setdefault(seat.tenant, _TenantSlots())
        share.seats[seat] = None
        share.bytes += seat.size
        self.calls += 1
        self.bytes += seat.size
        return None

    def leave(self, seat: QueueSlot) -> None:
        if (share := self._shares.get(seat.tenant)) and seat in share.seats:
            del share.seats[seat]
            share.bytes -= seat.size
            self.calls -= 1
            self.bytes -= seat.size
            if not share.seats:
                del self._shares[seat.tenant]

    def _giving_way_to(
        self, seat: QueueSlot, measure: QueueBound, gone: dict[QueueSlot, QueueBound]
    ) -> Iterator[QueueSlot]:
        """The largest tenant's newest call, for as long as that tenant has more than the newcomer's would have."""
        weights = {tenant: share.weight(measure) for tenant, share in self._shares.items()}
        for loser in gone:
            weights[loser.tenant] -= loser.weight(measure)
        own = weights.get(seat.tenant, 0) + seat.weight(measure)
        larger = [
            (-weight, name, reversed(self._shares[name].seats)) for name, weight in weights.items() if weight > own
        ]
        heapq.heapify(larger)
        while larger and -larger[0][0] > own:
            negated, name, seats = larger[0]
            loser = next(other for other in seats if other not in gone)
            heapq.heapreplace(larger, (negated + loser.weight(measure), name, seats))
            yield loser
