"""The spend report, for the command line, the operators' API and the console alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from gateway.ledger.database import currency_of
from gateway.ledger.period import Period
from gateway.ledger.reports.arrival import Arrival, check_arrival
from gateway.ledger.reports.budget_use import BudgetUse, budget_uses
from gateway.ledger.reports.fields import DAY, read_fields, read_filter
from gateway.ledger.reports.forecast import outlook
from gateway.ledger.reports.sums import Labels, Totals, add_up
from gateway.ledger.rows import to_milliseconds
from gateway.model.budget import Budget
from gateway.model.money import Money

_INEXACT = (
    "Some days were rolled up in another time zone and their single records are gone. "
    "Each counts on the day in which most of it lies."
)


@dataclass(frozen=True, slots=True)
class Query:
    period: Period
    by: str | Sequence[str] = "tenant"
    where: Mapping[str, str | None] = field(default_factory=dict)  # such as {"tenant": "acme", "tag:team": None}
    budgets: Sequence[Budget] = ()


class Group(NamedTuple):
    labels: Labels
    totals: Totals
    forecast: Money | None = None


@dataclass(frozen=True, slots=True)
class Report:
    period: Period
    currency: str
    by: list[str]
    groups: list[Group]  # in the order of their labels, with absent ones last
    arrival: Arrival
    forecast: Money | None = None  # at the month's end, for a report on the present month
    budgets: Sequence[BudgetUse] = ()
    notes: Sequence[str] = ()

    @property
    def total(self) -> Totals:
        return Totals(*map(sum, zip(*(group.totals for group in self.groups), strict=True)))


def spend_report(
    connection: Connection, query: Query, now: datetime, behind: Mapping[str, str] | None = None
) -> Report:
    """Blocks. `behind` is as for `check_arrival`."""
    period, by, where = query.period, read_fields(query.by), read_filter(query.where)
    moment = to_milliseconds(now)
    sums = add_up(connection, period.bounds(), period.timezone, by, where)
    ahead = outlook(connection, period, [] if DAY in by else by, where, moment)
    groups = [
        Group(labels, totals, ahead.month_end(totals.cost, labels) if ahead and DAY not in by else None)
        for labels, totals in sums.groups.items()
    ]
    budgets = [budget for budget in query.budgets if query.where.get("tenant", budget.tenant) == budget.tenant]
    return Report(
        period=period,
        currency=currency_of(connection),
        by=[one.name for one in by],
        groups=sorted(groups, key=_order),
        arrival=check_arrival(connection, period, moment, behind or {}),
        forecast=ahead.month_end(sums.total.cost) if ahead else None,
        budgets=budget_uses(connection, budgets, period, moment),
        notes=[] if sums.exact else [_INEXACT],
    )


def _order(group: Group) -> list[tuple[bool, str]]:
    return [(label is None, label or "") for label in group.labels]
