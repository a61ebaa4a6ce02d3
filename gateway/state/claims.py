"""What `Traffic` and a store say to each other."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from gateway.config.policy import Circuit
from gateway.model.money import Money
from gateway.rules.health import Ending, Health
from gateway.state.budgets.account import Account
from gateway.state.gates import Gate

Amounts: TypeAlias = Sequence[tuple[Gate, float]]


class Claim(Struct, eq=False):
    """Everything that one attempt takes, in one atomic step and under one lease."""

    request_id: str
    lease: str
    route: str  # the scope of the target's pause and circuit
    circuit: Circuit
    costs: Amounts  # the narrowest scope first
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
class Block:
    reason: Literal["rate_limited", "paused", "circuit_open", "state_unavailable", "over_budget"]
    wait: float  # until asking again is worthwhile, unless something is given back first
    retry_after: float | None  # None: not known, as for a slot
    gate: Gate | None = None


OVER_BUDGET = Block("over_budget", 0, None)


class Holds(Protocol):
    """The budgets' part in admitting a claim."""

    async def reserve(self, claim: Claim) -> bool: ...

    def release(self, claim: Claim) -> None: ...


class Watcher(Protocol):
    @property
    def awaited(self) -> Container[str]:
        """The scopes in which calls wait. It is always the same object."""

    def nudge(self, scope: str) -> None:
        """Something was given back in this scope."""

    def nudge_all(self) -> None: ...


class Store(Protocol):
    """Each change is seen by this worker's next `admit`. No method raises."""

    @property
    def available(self) -> bool: ...

    @property
    def workers(self) -> int: ...

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def admit(self, claim: Claim) -> Block | None:
        """Takes all of the claim or none. Cancelling it takes none."""

    def health(self, route: str) -> Health | None:
        """Return the route's pause and open circuits, as far as they are known without asking anyone."""

    def settle(self, claim: Claim, corrections: Amounts, ending: Ending) -> None:
        """Frees the slots, and adds each correction to its bucket's use."""

    def keep(self, claim: Claim) -> None:
        """Goes on holding these slots, which were left out of the claim just settled under the same lease."""

    def release(self, claim: Claim) -> None:
        """Frees slots that were kept."""

    def tighten(self, remaining: Amounts) -> None:
        """Leaves at most this much in each bucket."""

    def pause(self, route: str, seconds: float, probe: int) -> None: ...

    def pass_probe(self, route: str, tenant: str, probe: int) -> None: ...

    def open_circuit(self, route: str, who: str, seconds: float) -> None: ...

    def clear_circuit(self, route: str) -> None: ...

    async def read(self, gates: Sequence[Gate], routes: Sequence[str]) -> tuple[list[float], list[Health | None]]:
        """Each gate's use, and each route's health on this worker's clock."""

    async def note(self, key: str, value: str, ttl: float) -> None: ...

    async def recall(self, key: str) -> str | None: ...


def health_block(health: Health, claim: Claim, now: float) -> Block | None:
    if not claim.is_last_resort and (wait := health.circuit_wait(claim.tenant, now)):
        return Block("circuit_open", wait, wait)
    if wait := health.pause_wait(now):
        return Block("paused", wait, health.paused_until - now)
    return None


def refund_of(claim: Claim) -> Amounts:
    return [(gate, -cost) for gate, cost in claim.costs if gate.rate]
