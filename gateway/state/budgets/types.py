"""What the rest of the gateway and the budgets say to each other."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field

from gateway.config.policy import Tenant
from gateway.model.budget import Budget
from gateway.model.money import Money
from gateway.rules.budgets import budget_id, describe_budget


class AccountScope(NamedTuple):
    """Whose spend an account counts, in which period and how. Times are epoch seconds."""

    tenant: str | None
    field: str | None
    value: str | None
    start: int
    end: int
    upper_bounds: bool
    loose_bounds: bool  # as `Budget.counts_loose_bounds`


class SpendSource:
    """What budgets ask of the ledger. This class is an empty one. A real one raises while the database is away."""

    journal = ""  # the name of this worker's

    async def spent(self, subject: AccountScope) -> Money:
        """By the calls that have ended, with those that are still in this data folder's journals."""
        return 0

    async def closed_among(self, journals: Set[str]) -> Set[str]:
        """Those whose every record is in the database, lost calls included."""
        return journals

    async def count_running(self) -> int:
        """How many workers have lately written to the database."""
        return 0

    def lag(self) -> float:
        """For how many seconds this worker's records may have been waiting for the database."""
        return 0


class Spender(Struct):
    tenant: Tenant
    key_name: str | None = None
    user: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    at: float = 0  # the call's `started_at`, which fixes its periods

    def value_of(self, name: str) -> str | None:
        if name == "user":
            return self.user
        return self.key_name if name == "key" else self.tags.get(name.removeprefix("tag:"))


@dataclass(frozen=True, slots=True)
class BudgetStatus:
    budget: Budget
    value: str | None  # the user, key name or tag value. Under `each`, None stands for the calls that have none
    limit: Money  # with its top-ups
    spent: Money
    held: Money
    left: Money  # the largest worst case that fits now; never negative
    starts_at: datetime
    resets_at: datetime
    is_known: bool = True  # False: the ledger could not be read, so `spent` may be too low

    @property
    def id(self) -> str:
        return budget_id(self.budget)

    @property
    def description(self) -> str:
        """Can hold a caller's text."""
        return describe_budget(self.budget, self.value)


@dataclass(frozen=True, slots=True)
class BudgetAlert:
    id: str  # the same on every replica
    budget_status: BudgetStatus
    threshold: float  # percent
    refused: bool  # a refusal raised it, so `spent` may be below the threshold


@dataclass(frozen=True, slots=True)
class TopUp:
    budget_id: str
    value: str | None  # as in `BudgetStatus`; it counts only under `each`
    at: float  # any moment of the period, in epoch seconds
    amount: Money
