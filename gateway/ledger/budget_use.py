"""How much of each budget is used."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection

from gateway.ledger.fields import read_field
from gateway.ledger.period import Period, date_at
from gateway.ledger.scope import Scope
from gateway.ledger.sums import add_up
from gateway.model.budget import Budget
from gateway.model.money import Money
from gateway.rules.periods import days_around


@dataclass(frozen=True, slots=True)
class BudgetUse:
    budget: Budget
    period: Period
    spent: Money  # under a budget with `each`, by whoever spent most

    @property
    def per_mille(self) -> int:
        """Rounded down, so that 1,000 means used up. A limit of zero is used up from the start."""
        return self.spent * 1000 // self.budget.limit if self.budget.limit else 1000

    @property
    def part(self) -> str | None:
        """Which of its tenant's calls the figures are about, unless it is all of them."""
        if self.budget.each:
            return f"highest {self.budget.each}"
        return "=".join(self.budget.only) if self.budget.only else None


def budget_use(connection: Connection, budget: Budget, report: Period, now: int) -> BudgetUse:
    """In the budget's present period, or for a report on other days, the one with the report's nearest day."""
    zone = budget.timezone
    start, end = report.bounds()
    day = report.first if now < start else report.last if now >= end else date_at(now, zone)
    first, after = days_around(day, budget.per)
    period = Period(first, after - timedelta(days=1), zone)
    scope = Scope(budget.tenant, *(budget.only or ()))
    by = [read_field(budget.each)] if budget.each else []
    groups = add_up(connection, period.bounds(), zone, by, scope.where()).groups.values()
    amounts = (totals.cost_upper_bound if budget.counts_upper_bounds else totals.cost for totals in groups)
    return BudgetUse(budget, period, max(amounts, default=0))
