"""State in this process: the whole of it without Redis, and a worker's share of it while Redis is away."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Generic, TypeVar

from gateway.model.clock import Clock
from gateway.rules.health import HealthSignal, HealthState
from gateway.rules.rate_limits import TokenBucket
from gateway.state.limits.rate_limits import RateLimit
from gateway.state.limits.store import Blocker, CapacityListener, LimitAmounts, Reservation, health_blocker

Value = TypeVar("Value")


class ExpiringTable(Generic[Value]):
    """A table whose entries expire. When it is full, the one written longest ago goes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[str, tuple[Value, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str, now: float) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry and entry[1] > now else None

    def put(self, key: str, value: Value, until: float, now: float) -> None:
        entries = self._entries
        is_new = key not in entries
        entries[key] = (value, until)
        if not is_new:
            entries.move_to_end(key)
            return
        # Two out for each one in shrinks the table without a long sweep.
        for _ in range(2):
            if entries and (len(entries) > self._most or next(iter(entries.values()))[1] <= now):
                entries.popitem(last=False)

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)


MOST_ENTRIES = 100_000
_KEEP_UNUSED = 60  # seconds, so that a tenant with few calls does not get new buckets for each


class MemoryLimitStore:
    available = True

    def __init__(self, clock: Clock, watcher: CapacityListener) -> None:
        self.workers = 1  # every limit is divided by this
        self._now = clock.now
        self._watcher = watcher
        self._awaited = watcher.awaited
        self._buckets: OrderedDict[str, TokenBucket] = OrderedDict()  # the one used longest ago first
        self._slots: dict[str, set[str]] = {}
        self._health: ExpiringTable[HealthState] = ExpiringTable(MOST_ENTRIES)
        self._notes: ExpiringTable[str] = ExpiringTable(MOST_ENTRIES)

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def admit(self, claim: Reservation) -> Blocker | None:
        workers = self.workers
        now = self._now()
        health = self._health.get(claim.route, now)
        block = health_blocker(health, claim, now) if health else None
        if block and block.reason == "circuit_open":
            return block
        full = None
        takings = []
        for gate, cost in claim.costs:
            if gate.rate:
                bucket, capacity = self._bucket(gate, now), gate.capacity / workers
                takings.append((bucket, cost, gate.lag))
                if bucket.used + cost > capacity:
                    wait = bucket.wait_for(cost, capacity, now)
                    if wait > (block.wait if block else 0):
                        block = Blocker("rate_limited", wait, wait, gate)
            elif not full and (leases := self._slots.get(gate.key)) and len(leases) >= gate.limit // workers:
                full = Blocker("rate_limited", math.inf, None, gate)
        if block or full:
            self._drop_unused(claim)
            return block or full
        for bucket, cost, lag in takings:
            bucket.take(cost, lag, now)
        self._take_lease(claim)
        if health:
            claim.probe = int(health.let_through(claim.tenant, claim.circuit.probe_every, now))
            self.set_health(claim.route, health)
        return None

    def record(self, claim: Reservation) -> None:
        """Counts a claim that Redis admitted. Using more than one's share is no debt while Redis allows it."""
        now = self._now()
        for gate, cost in claim.costs:
            if gate.rate:
                bucket, capacity = self._bucket(gate, now), gate.capacity / self.workers
                bucket.used = used if (used := bucket.used + cost) < capacity else capacity
        self._take_lease(claim)

    def settle(self, claim: Reservation, corrections: LimitAmounts, ending: HealthSignal) -> None:
        now = self._now()
        for gate, amount in corrections:
            bucket = self._bucket(gate, now)
            bucket.used = used if (used := bucket.used + amount) > 0 else 0.0
            if amount < 0 and gate.scope in self._awaited:
                self._watcher.nudge(gate.scope)
        self.release(claim)
        if claim.probe and (health := self._health.get(claim.route, now)):
            health.end_probe(claim.tenant, ending, claim.probe, now)
            self._change_health(claim.route, health)

    def keep(self, claim: Reservation) -> None:
        """Slots in memory do not expire."""

    def release(self, claim: Reservation) -> None:
        for gate, _ in claim.costs:
            if not gate.rate and (leases := self._slots.get(gate.key)):
                leases.discard(claim.lease)
                if not leases:
                    del self._slots[gate.key]
                if gate.scope in self._awaited:
                    self._watcher.nudge(gate.scope)

    def tighten(self, remaining: LimitAmounts) -> None:
        now = self._now()
        for gate, left in remaining:
            bucket = self._bucket(gate, now)
            bucket.used = max(bucket.used, (gate.capacity - left) / self.workers)

    def pause(self, route: str, seconds: float, probe: int) -> None:
        health = self.health(route) or HealthState()
        health.pause(seconds, probe, self._now())
        self._change_health(route, health)

    def pass_probe(self, route: str, tenant: str, probe: int) -> None:
        if health := self.health(route):
            health.pass_probe(tenant, probe)
            self._change_health(route, health)

    def open_circuit(self, route: str, who: str, seconds: float) -> None:
        health = self.health(route) or HealthState()
        health.open_circuit(who, seconds, self._now())
        self._change_health(route, health)

    def clear_circuit(self, route: str) -> None:
        if health := self.health(route):
            health.circuits.clear()
            self._change_health(route, health)

    async def read(
        self, gates: Sequence[RateLimit], routes: Sequence[str]
    ) -> tuple[list[float], list[HealthState | None]]:
        return [self.used(gate) for gate in gates], [self.health(route) for route in routes]

    async def note(self, key: str, value: str, ttl: float) -> None:
        now = self._now()
        self._notes.put(key, value, now + ttl, now)

    async def recall(self, key: str) -> str | None:
        return self._notes.get(key, self._now())

    def used(self, gate: RateLimit) -> float:
        """On the scale of the whole limit, as if every worker had used as much."""
        own = self._bucket(gate, self._now()).used if gate.rate else len(self._slots.get(gate.key, ()))
        return own * self.workers

    def health(self, route: str) -> HealthState | None:
        return self._health.get(route, self._now())

    def set_health(self, route: str, health: HealthState | None) -> None:
        if health is None or health.is_clean(now := self._now()):
            self._health.drop(route)
        else:
            self._health.put(route, health, health.forget_at(now), now)

    def _change_health(self, route: str, health: HealthState) -> None:
        self.set_health(route, health)
        self._watcher.nudge(route)

    def _take_lease(self, claim: Reservation) -> None:
        for gate, _ in claim.costs:
            if not gate.rate:
                self._slots.setdefault(gate.key, set()).add(claim.lease)

    def _drop_unused(self, claim: Reservation) -> None:
        """Refused calls are under no limit, so their buckets must not push out those that count something."""
        for gate, _ in claim.costs:
            if (bucket := self._buckets.get(gate.key)) is not None and not bucket.used:
                del self._buckets[gate.key]

    def _bucket(self, gate: RateLimit, now: float) -> TokenBucket:
        buckets = self._buckets
        if (bucket := buckets.get(gate.key)) is not None:
            buckets.move_to_end(gate.key)
            bucket.refill(gate.rate / self.workers, now)
            return bucket
        # Two out for each one in shrinks the table without a long sweep.
        for _ in range(min(2, len(buckets))):
            if len(buckets) >= MOST_ENTRIES or next(iter(buckets.values())).unused_at() + _KEEP_UNUSED <= now:
                buckets.popitem(last=False)
        bucket = buckets[gate.key] = TokenBucket(0.0, now, gate.rate / self.workers)
        return bucket
