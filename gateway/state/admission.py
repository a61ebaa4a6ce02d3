"""What the pipeline and `Traffic` say to each other. Times are seconds."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.config.policy import Model, Target, Tenant
from gateway.model.money import Money
from gateway.model.record import LimitId
from gateway.model.usage import Usage
from gateway.rules.health import HealthSignal
from gateway.rules.outages import UnansweredAttempt
from gateway.state.budgets.types import BudgetStatus, Spender
from gateway.state.limits.store import Reservation
from gateway.state.limits.targets import TargetState

RefusalReason: TypeAlias = Literal[
    "rate_limited",
    "too_large",
    "queue_full",
    "paused",
    "circuit_open",
    "state_unavailable",
    "over_budget",
    "spend_unknown",
]


class AdmissionRequest(Struct):
    lease: str  # `<request id>.<attempt>`
    tenant: Tenant
    user: str | None
    model: Model
    target: Target
    upstream_model: str
    input_tokens: int  # an estimate
    output_cap: int | None  # all choices together; 0 for embeddings; None: the call has no cap
    billed: bool  # False for count_tokens and the like: no tokens, and not the provider's request quota
    batch: bool
    size: int  # body bytes
    first: bool  # no earlier attempt of this call was admitted
    max_wait: float
    is_stream: bool = False
    is_last_resort: bool = False  # no other target can serve the call, so an open circuit does not hold it back
    spender: Spender | None = None  # None: no budget applies
    worst_case: Money = 0  # at this target's prices
    least_cost: Money | None = None  # the smallest hold that will do where the worst case does not fit


class Permit(Struct, eq=False):
    waited: float
    waited_for: LimitId | None
    request: AdmissionRequest
    claim: Reservation
    route: TargetState
    granted_at: float
    settled: bool = False
    unanswered: UnansweredAttempt | None = None  # until its first content
    probe_timeout: float | None = None  # for the first content of a probe of a target that has stopped answering
    exceeded_budgets: tuple[BudgetStatus, ...] = ()  # the budgets that only warn, and have reached their limits

    @property
    def reserved(self) -> Money:
        """What the attempt may cost: its worst case, or less if it named a `least_cost` and a budget was short."""
        return self.claim.held if self.claim.accounts else self.request.worst_case


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: RefusalReason
    description: str  # such as "the 500 rpm of provider openai"
    limit_id: LimitId
    retry_after: float | None
    waited: float
    applies_to_all_targets: (
        bool  # another target cannot help: the limit is the tenant's or the user's, or Redis is away
    )
    budget: BudgetStatus | None = None  # for "over_budget", whose `retry_after` runs to the reset

    @property
    def is_tenant_wide(self) -> bool:
        """Whether the limit is the tenant's own rpm or concurrency, which would refuse any other request too."""
        return self.limit_id.scope == "tenant" and self.limit_id.kind in ("rpm", "concurrency")


class AttemptResult(Struct, frozen=True):
    usage: Usage | None  # reported or estimated; None: nothing was generated
    reached: bool  # whether the provider received the request
    health: HealthSignal
    cost: Money = 0
    upper_bound: Money = 0  # never taken to be below `cost`
    may_go_on: bool = False  # the tenant's and user's slots stay with the call until its next attempt, or `booked`
