"""The order of waiting calls.

Calls that need the same scopes form a flow, first in, first out. A flow stands in the line of the one scope that holds
it up, so a tenant at its own limit is in nobody's way at the provider. In a line, tenants take turns.
"""

import asyncio
from bisect import bisect_left, insort
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gateway.state.limits.store import Blocker, Reservation

_CALLS = ""  # in a load, beside the gates' keys
Load: TypeAlias = dict[str, float]
Rank: TypeAlias = tuple[bool, int, int]  # batch, round, arrival


class TenantPriority(NamedTuple):
    batch: bool
    tenant: str


FlowKey: TypeAlias = tuple[TenantPriority, bool, tuple[str, ...]]


@dataclass(slots=True, eq=False)
class Waiter:
    claim: Reservation
    party: TenantPriority
    is_retry: bool
    arrival: int
    scopes: tuple[str, ...]
    flow: "QueueFlow | None" = None
    called: bool = False  # it is its turn to ask the store, or it is asking
    wake: asyncio.Future[None] | None = None
    ranks: "dict[QueueLane, Rank]" = field(default_factory=dict)  # kept, so that coming back to a line loses no place

    @property
    def flow_key(self) -> FlowKey:
        return (self.party, self.is_retry, self.scopes)

    @property
    def load(self) -> Load:
        return {_CALLS: 1, **{gate.key: cost for gate, cost in self.claim.costs}}


@dataclass(slots=True, eq=False)
class QueueFlow:
    party: TenantPriority
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    load: Load = field(default_factory=dict)
    line: "QueueLane | None" = None

    @property
    def first(self) -> Waiter:
        return next(iter(self.waiters))


class QueueLane:
    def __init__(self, scope: str, block: Blocker, due: float) -> None:
        self.scope = scope
        self.block = block  # the store's last answer here
        self.due = due
        self.sleeper: Waiter | None = None  # got that answer, and waits for `timer` or a nudge
        self.timer: asyncio.TimerHandle | None = None
        self._places: list[tuple[Rank, QueueFlow]] = []
        self._loads: dict[TenantPriority, Load] = {}
        self._rounds = [0, 0]  # being served: interactive, batch
        self._last_rounds: dict[TenantPriority, int] = {}

    @property
    def head(self) -> QueueFlow | None:
        return self._places[0][1] if self._places else None

    def rank_of(self, waiter: Waiter) -> Rank:
        if rank := waiter.ranks.get(self):
            return rank
        if self._lets_ahead(waiter):
            return (False, -1, waiter.arrival)
        party = waiter.party
        return (party.batch, max(self._rounds[party.batch], self._last_rounds.get(party, -1) + 1), waiter.arrival)

    def is_ahead_of(self, waiter: Waiter) -> bool:
        return bool(self._places) and self._places[0][0] < self.rank_of(waiter)

    def add(self, flow: QueueFlow) -> None:
        rank = flow.first.ranks[self] = self.rank_of(flow.first)
        self._last_rounds[flow.party] = max(rank[1], self._last_rounds.get(flow.party, 0))
        insort(self._places, (rank, flow))
        flow.line = self
        self.change_load(flow.party, flow.load, 1)

    def remove(self, flow: QueueFlow) -> None:
        rank = flow.first.ranks[self]
        index = bisect_left(self._places, (rank,))
        del self._places[index]
        if index == 0:
            self._rounds[rank[0]] = max(self._rounds[rank[0]], rank[1])
        flow.line = None
        self.change_load(flow.party, flow.load, -1)

    def change_load(self, party: TenantPriority, load: Load, sign: int) -> None:
        total = self._loads.setdefault(party, {})
        add_load(total, load, sign)
        if not total:
            del self._loads[party]

    def least_wait(self, waiter: Waiter, now: float) -> float:
        """For a call about to join: the time that the limit needs for the calls ahead of it, and for itself."""
        gate = self.block.gate
        if gate is None:
            return max(0, self.due - now)
        if not gate.rate or not (cost := waiter.load.get(gate.key)):
            return 0
        turns = self._loads.get(waiter.party, {}).get(_CALLS, 0)
        ahead = 0.0
        for party, load in () if self._lets_ahead(waiter) else self._loads.items():
            if party.batch == waiter.party.batch:
                ahead += load.get(gate.key, 0) * min(1, turns / load[_CALLS])
            elif waiter.party.batch:
                ahead += load.get(gate.key, 0)
        # `due` is when the bucket has room for the sleeper's cost.
        room = min(self.sleeper.load.get(gate.key, 0), gate.capacity) if self.sleeper else gate.capacity
        return max(0, self.due - now + (ahead + min(cost, gate.capacity) - room) / gate.rate)

    def _lets_ahead(self, waiter: Waiter) -> bool:
        """A retry leads its own tenant's and user's lines, where the others may be waiting for the slot that it has."""
        return waiter.is_retry and bool(self.block.gate and self.block.gate.callers)


def add_load(total: Load, load: Load, sign: int) -> None:
    for key, amount in load.items():
        if value := total.get(key, 0) + sign * amount:
            total[key] = value
        else:
            total.pop(key, None)
