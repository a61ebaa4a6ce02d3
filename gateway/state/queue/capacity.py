"""Bounds one worker's waiting calls. When the queue is full, the tenant with the most in it loses its newest call."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from gateway.config.policy import QueueLimits

QueueBound: TypeAlias = Literal["calls", "bytes"]


@dataclass(slots=True, eq=False)
class QueueSlot:
    """One waiting call's share of the queue's capacity."""

    tenant: str
    size: int  # of the call's body, in bytes
    on_evicted: Callable[[], None]
    evicted_by: QueueBound | None = None  # set if the slot was taken away to make room under that bound

    def weight(self, bound: QueueBound) -> int:
        return 1 if bound == "calls" else self.size


class QueueCapacity:
    """Counts the calls and bytes that wait, for rate limits and for budgets alike."""

    def __init__(self, limits: QueueLimits) -> None:
        self.limits = limits
        self.calls = 0
        self.bytes = 0
        self._slots: dict[str, dict[QueueSlot, None]] = {}  # by tenant, oldest first
        self._tenant_bytes: Counter[str] = Counter()

    def maximum(self, bound: QueueBound) -> int:
        return self.limits.max_calls if bound == "calls" else self.limits.max_bytes

    def take(self, slot: QueueSlot) -> QueueBound | None:
        """Add the slot and return None, evicting other tenants' slots if that is needed and fair.

        If there is no room even so, evict nobody and return the bound that keeps the slot out.
        """
        victims: dict[QueueSlot, QueueBound] = {}
        totals: tuple[tuple[QueueBound, int], ...] = (("bytes", self.bytes), ("calls", self.calls))
        for bound, total in totals:
            # After a reload has lowered the bound, a call makes room for itself and no more.
            excess = slot.weight(bound) - max(0, self.maximum(bound) - total)
            excess -= sum(victim.weight(bound) for victim in victims)
            candidates = self._eviction_candidates(slot, bound, victims)
            while excess > 0:
                if (victim := next(candidates, None)) is None:
                    return bound
                victims[victim] = bound
                excess -= victim.weight(bound)
        for victim, bound in victims.items():
            self.release(victim)
            victim.evicted_by = bound
            victim.on_evicted()
        self._slots.setdefault(slot.tenant, {})[slot] = None
        self._tenant_bytes[slot.tenant] += slot.size
        self.calls += 1
        self.bytes += slot.size
        return None

    def release(self, slot: QueueSlot) -> None:
        """Free the slot, unless it has been evicted already."""
        if slot in (own := self._slots.get(slot.tenant, {})):
            del own[slot]
            self._tenant_bytes[slot.tenant] -= slot.size
            self.calls -= 1
            self.bytes -= slot.size
            if not own:
                del self._slots[slot.tenant], self._tenant_bytes[slot.tenant]

    def _eviction_candidates(
        self, newcomer: QueueSlot, bound: QueueBound, victims: dict[QueueSlot, QueueBound]
    ) -> Iterator[QueueSlot]:
        """Yield the largest tenant's newest slot, as long as that tenant has more than the newcomer's would have."""
        calls = {tenant: len(slots) for tenant, slots in self._slots.items()}
        weights = calls if bound == "calls" else dict(self._tenant_bytes)
        for victim in victims:
            weights[victim.tenant] -= victim.weight(bound)
        own = weights.get(newcomer.tenant, 0) + newcomer.weight(bound)
        larger = [(-weight, name, reversed(self._slots[name])) for name, weight in weights.items() if weight > own]
        heapq.heapify(larger)
        while larger and -larger[0][0] > own:
            negated_weight, name, slots = larger[0]
            victim = next(slot for slot in slots if slot not in victims)
            heapq.heapreplace(larger, (negated_weight + victim.weight(bound), name, slots))
            yield victim
