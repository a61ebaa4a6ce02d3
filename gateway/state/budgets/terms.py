"""What the rest of the gateway and the budgets say to each other."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from msgspec import Struct, field

from gateway.config.policy import Tenant
from gateway.model.budget import Budget
from gateway.model.money import Money
from gateway.rules.budgets import budget_id, budget_words

# (tenant, field, value, start, end, upper_bounds), in epoch seconds. It raises while the database is away.
ReadSpent: TypeAlias = Callable[[str | None, str | None, str | None, float, float, bool], Awaitable[Money]]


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
class Standing:
    budget: Budget
    value: str | None  # the user, key name or tag value. Under `each`, None stands for the calls that have none
    limit: Money  # with its top-ups
    spent: Money
    held: Money
    left: Money  # the largest worst case that fits now; never negative
    starts_at: datetime
    resets_at: datetime
    is_share: bool = False  # Redis is away, and `left` is this worker's share of what is left

    @property
    def id(self) -> str:
        return budget_id(self.budget)

    @property
    def words(self) -> str:
        """Can hold a caller's text."""
        return budget_words(self.budget, self.value)


@dataclass(frozen=True, slots=True)
class Alert:
    id: str  # the same on every replica
    standing: Standing
    threshold: float  # percent
    refused: bool  # a refusal raised it, so `spent` may be below the threshold


@dataclass(frozen=True, slots=True)
class TopUp:
    budget_id: str
    value: str | None  # as in `Standing`; it counts only under `each`
    at: float  # any moment of the period, in epoch seconds
    amount: Money
