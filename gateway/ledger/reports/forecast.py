"""The month-end forecast: what is spent, and the rest of the month at the pace of the past week."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Connection, func, select

from gateway.ledger.period import Period, date_at, month_of, start_of
from gateway.ledger.reports.fields import Field
from gateway.ledger.reports.sums import Labels, add_up
from gateway.ledger.schema import spend
from gateway.model.money import UNIT, Money

_DAY_MS = 86_400_000
_CENT = UNIT // 100


@dataclass(frozen=True, slots=True)
class Outlook:
    """What the rest of the month is expected to cost."""

    groups: dict[Labels, Money]

    def month_end(self, spent: Money, labels: Labels | None = None) -> Money:
        """For one group or all, rounded up to a cent, since more digits would claim more than is known."""
        rest = sum(self.groups.values()) if labels is None else self.groups.get(labels, 0)
        return -(-(spent + rest) // _CENT) * _CENT


def outlook(
    connection: Connection, period: Period, by: Sequence[Field], where: Mapping[Field, str | None], now: int
) -> Outlook | None:
    """None unless the period is the present month, whole or so far."""
    zone = period.timezone
    today = date_at(now, zone)
    month = month_of(today, zone)
    if period.first != month.first or not today <= period.last <= month.last:
        return None
    # A whole week, so that a weekend weighs the same on every day.
    start, end = start_of(today - timedelta(days=7), zone), start_of(today + timedelta(days=1), zone)
    first_call = connection.scalar(select(func.min(spend.c.started_at))) or start
    elapsed = max(now - max(start, first_call), _DAY_MS)
    remaining = month.bounds()[1] - now
    recent = add_up(connection, (start, end), zone, by, where).groups
    return Outlook({labels: totals.cost * remaining // elapsed for labels, totals in recent.items()})
