"""What `Traffic` and a store say to each other.

A tenant's and a user's slots belong to the call, so that one that fails can still fall back.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from gateway.config.policy import Circuit
from gateway.model.money import Money
from gateway.rules.health import HealthSignal, HealthState
from gateway.state.budgets.account import Account
from gateway.state.limits.rate_limits import RateLimit

LimitAmounts: TypeAlias = Sequence[tuple[RateLimit, float]]


class Reservation(Struct, eq=False):
    """Everything that one attempt takes, in one atomic step and under one lease."""

    request_id: str
    lease: str
    route: str  # the scope of the target's pause and circuit
    circuit: Circuit
    costs: LimitAmounts  # the narrowest scope first
    probe: int = 0  # a `Probe`, which the store sets when it admits the claim
    tenant: str = ""
    is_last_resort: bool = False  # it passes an open circuit
    accounts: tuple[Account, ...] = ()
    worst_case: Money = 0
    least_cost: Money = 0  # the smallest hold that will do; at most `worst_case`
    held: Money = 0  # in each account, once the claim is admitted
    insists: bool = False  # it has waited long enough for other workers' allowances, and takes what this worker has
    short: Account | None = None  # set with OVER_BUDGET: the one without room


@dataclass(frozen=True, slots=True)
class Blocker:
    reason: Literal["rate_limited", "paused", "circuit_open", "state_unavailable", "over_budget"]
    wait: float  # until asking again is worthwhile, unless something is given back first
    retry_after: float | None  # None: not known, as for a slot
    gate: RateLimit | None = None


OVER_BUDGET = Blocker("over_budget", 0, None)


class BudgetReserver(Protocol):
    """The budgets' part in admitting a claim."""

    async def reserve(self, claim: Reservation) -> bool: ...

    def release(self, claim: Reservation) -> None: ...


class CapacityListener(Protocol):
    @property
    def awaited(self) -> Container[str]:
        """The scopes in which calls wait. It is always the same object."""

    def nudge(self, scope: str) -> None:
        """Something was given back in this scope."""

    def nudge_all(self) -> None: ...


class LimitStore(Protocol):
    """Each change is seen by this worker's next `admit`. No method raises."""

    @property
    def available(self) -> bool: ...

    @property
    def workers(self) -> int: ...

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def admit(self, claim: Reservation) -> Blocker | None:
        """Takes all of the claim or none. Cancelling it takes none."""

    def health(self, route: str) -> HealthState | None:
        """Return the route's pause and open circuits, as far as they are known without asking anyone."""

    def settle(self, claim: Reservation, corrections: LimitAmounts, ending: HealthSignal) -> None:
        """Frees the slots, and adds each correction to its bucket's use."""

    def keep(self, claim: Reservation) -> None:
        """Goes on holding these slots, which were left out of the claim just settled under the same lease."""

    def release(self, claim: Reservation) -> None:
        """Frees slots that were kept."""

    def tighten(self, remaining: LimitAmounts) -> None:
        """Leaves at most this much in each bucket."""

    def pause(self, route: str, seconds: float, probe: int) -> None: ...

    def pass_probe(self, route: str, tenant: str, probe: int) -> None: ...

    def open_circuit(self, route: str, who: str, seconds: float) -> None: ...

    def clear_circuit(self, route: str) -> None: ...

    async def read(
        self, gates: Sequence[RateLimit], routes: Sequence[str]
    ) -> tuple[list[float], list[HealthState | None]]:
        """Each gate's use, and each route's health on this worker's clock."""

    async def note(self, key: str, value: str, ttl: float) -> None: ...

    async def recall(self, key: str) -> str | None: ...


def health_blocker(health: HealthState, claim: Reservation, now: float) -> Blocker | None:
    if not claim.is_last_resort and (wait := health.circuit_wait(claim.tenant, now)):
        return Blocker("circuit_open", wait, wait)
    if wait := health.pause_wait(now):
        return Blocker("paused", wait, health.paused_until - now)
    return None


def refund_of(claim: Reservation) -> LimitAmounts:
    return [(gate, -cost) for gate, cost in claim.costs if gate.rate]


class RetainedSlots:
    def __init__(self, store: LimitStore) -> None:
        self._store = store
        # Every call that has such slots, with those from its ended attempts. They stay under the lease that took them.
        self._calls: dict[str, list[Reservation]] = {}

    def still_needed(self, request_id: str, costs: LimitAmounts) -> LimitAmounts:
        kept = {gate.key for claim in self._calls.get(request_id, ()) for gate, _ in claim.costs}
        return [(gate, cost) for gate, cost in costs if gate.key not in kept]

    def note_grant(self, request_id: str) -> None:
        self._calls.setdefault(request_id, [])

    def take_from(self, claim: Reservation) -> Reservation | None:
        """Moves the slots to a claim of their own, unless the call is over already."""
        kept = self._calls.get(claim.request_id)
        slots = [(gate, cost) for gate, cost in claim.costs if _is_the_calls(gate)]
        if kept is None or not slots:
            return None
        claim.costs = [(gate, cost) for gate, cost in claim.costs if not _is_the_calls(gate)]
        kept.append(Reservation(claim.request_id, claim.lease, claim.route, claim.circuit, slots))
        return kept[-1]

    def release(self, request_id: str) -> None:
        for claim in self._calls.pop(request_id, ()):
            self._store.release(claim)


def _is_the_calls(gate: RateLimit) -> bool:
    return gate.callers and not gate.rate
