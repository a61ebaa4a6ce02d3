from dataclasses import dataclass
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from gateway.model.money import Money

Per: TypeAlias = Literal["day", "week", "month"]


@dataclass(frozen=True, slots=True)
class Downgrade:
    at: float  # percent of the limit
    model: str


@dataclass(frozen=True, slots=True)
class Budget:
    """A cap on spend. A field is `user`, `key` or `tag:NAME`, as in a report; only a tenant's budget names one."""

    tenant: str | None  # None: the whole gateway
    limit: Money
    per: Per
    timezone: ZoneInfo
    name: str | None = None
    each: str | None = None  # every value of this field has the limit to itself
    only: tuple[str, str] | None = None  # (field, value): other calls do not count. Never beside `each`
    on_limit: Literal["refuse", "warn"] = "refuse"
    downgrade: Downgrade | None = None
    alerts: tuple[float, ...] = (80, 100)  # percent of the limit, ascending
    counts_upper_bounds: bool = False
    # Also the bounds that can be far from the truth: those of lost calls, and of release 0.1.0's records.
    counts_loose_bounds: bool = True
