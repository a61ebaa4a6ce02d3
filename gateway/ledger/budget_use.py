"""How much of each budget is used."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from gateway.ledger.period import Period, date_at, month_of
from gateway.ledger.scope import Scope
from gateway.ledger.sums import add_up
from gateway.model.money import Money


@dataclass(frozen=True, slots=True)
class Budget:
    tenant: str | None  # None: the whole gateway
    limit: Money
    per: Literal["day", "week", "month"]
    timezone: ZoneInfo | None = None  # None: the report's
    upper_bounds: bool = False


@dataclass(frozen=True, slots=True)
class BudgetUse:
    budget: Budget
    period: Period
    spent: Money

    @property
    def per_mille(self) -> int:
        """Rounded down, so that 1,000 means used up. A limit of zero is used up from the start."""
        return self.spent * 1000 // self.budget.limit if self.budget.limit else 1000


def budget_use(connection: Connection, budget: Budget, report: Period, now: int) -> BudgetUse:
    """In the budget's present period, or for a report on other days, the one with the report's nearest day."""
    zone = budget.timezone or report.timezone
    start, end = report.bounds()
    day = report.first if now < start else report.last if now >= end else date_at(now, zone)
    monday = day - timedelta(days=day.weekday())
    period = {
        "day": Period(day, day, zone),
        "week": Period(monday, monday + timedelta(days=6), zone),
        "month": month_of(day, zone),
    }[budget.per]
    total = add_up(connection, period.bounds(), zone, where=Scope(budget.tenant).where()).total
    return BudgetUse(budget, period, total.cost_upper_bound if budget.upper_bounds else total.cost)
