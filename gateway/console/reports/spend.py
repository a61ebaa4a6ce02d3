"""What the spend page and a statement show. Every figure is a spend report's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from sqlalchemy import Connection

from gateway.ledger.period import Period, month_of
from gateway.ledger.reports.fields import tag_names
from gateway.ledger.reports.spend import SpendGroup, SpendQuery, SpendReport, spend_report
from gateway.ledger.reports.sums import GroupLabels, SpendTotals
from gateway.model.money import Money

MOST_ROWS = 100
MOST_SERIES = 6


@dataclass(frozen=True, slots=True)
class SpendChange:
    """Whole days only, since a day that has just begun would look like a fall."""

    period: Period
    earlier: Period
    groups: dict[GroupLabels, tuple[Money, Money]]  # before, and now
    total: tuple[Money, Money]


@dataclass(frozen=True, slots=True)
class SpendOverview:
    report: SpendReport  # with the dearest groups only, in that order
    total: SpendTotals
    left_out: int
    change: SpendChange | None
    series: list[str | None]  # the dearest, which each get a colour
    days: dict[date, list[Money]]  # a cost for each series, then one for all others
    tags: list[str]


def overview(db: Connection, query: SpendQuery, stack: str, now: datetime, behind: Mapping[str, str]) -> SpendOverview:
    """A query by `tags` becomes one by the commonest tag."""
    tags: list[str] = []
    if query.by[-1].startswith("tag"):
        tags = tag_names(db, query.period, query.where.get("tenant"))
        if tags and query.by[-1] == "tags":
            query = replace(query, by=[f"tag:{tags[0]}"])
    report = spend_report(db, query, now, behind)
    shown = _most_expensive(report.groups)
    daily = spend_report(db, SpendQuery(query.period, ["day", stack], query.where), now)
    change = _change(db, report, query.where, shown, now)
    left_out = len(report.groups) - len(shown)
    return SpendOverview(replace(report, groups=shown), report.total, left_out, change, *_stacked(daily), tags)


def statement(
    db: Connection, period: Period, tenant: str, now: datetime, behind: Mapping[str, str]
) -> list[tuple[SpendReport, SpendTotals, int]]:
    """By model, by cost centre and by prompt, each with its total and the number of groups left out."""
    fields = (["model", "provider", "provider_model"], ["cost_center"], ["prompt"])
    reports = [spend_report(db, SpendQuery(period, by, {"tenant": tenant}), now, behind) for by in fields]
    return [
        (replace(report, groups=_most_expensive(report.groups)), report.total, max(0, len(report.groups) - MOST_ROWS))
        for report in reports
    ]


def preload(db: Connection) -> None:
    """Makes a process import what reports need."""


def periods_to_compare(period: Period, today: date) -> tuple[Period, Period] | None:
    """The days of the period that are over, and as many before: for a month, the same days of the one before it."""
    zone, over = period.timezone, replace(period, last=min(period.last, today - timedelta(days=1)))
    if over.last < over.first:
        return None
    eve, length = period.first - timedelta(days=1), over.last - over.first
    if period != month_of(period.first, zone):
        earlier = Period(date.fromordinal(max(1, eve.toordinal() - length.days)), eve, zone)
    elif over == period:
        earlier = month_of(eve, zone)
    else:
        earlier = Period(eve.replace(day=1), min(eve.replace(day=1) + length, eve), zone)
    return (over, earlier) if earlier.first.year >= 1970 else None


def _change(
    db: Connection, report: SpendReport, where: Mapping[str, str | None], shown: list[SpendGroup], now: datetime
) -> SpendChange | None:
    def costs(period: Period) -> Counter[GroupLabels]:
        groups = spend_report(db, SpendQuery(period, report.by, where), now).groups
        return Counter({group.labels: group.totals.cost for group in groups})

    period = report.period
    if not (periods := periods_to_compare(period, now.astimezone(period.timezone).date())):
        return None
    over, earlier = periods
    before, present = costs(earlier), Counter({group.labels: group.totals.cost for group in report.groups})
    if over != period:
        present.subtract(costs(replace(period, first=over.last + timedelta(days=1))))
    groups = {group.labels: (before[group.labels], present[group.labels]) for group in shown}
    return SpendChange(over, earlier, groups, (before.total(), present.total()))


def _most_expensive(groups: list[SpendGroup]) -> list[SpendGroup]:
    return sorted(groups, key=lambda group: (-group.totals.cost, -group.totals.requests))[:MOST_ROWS]


def _stacked(daily: SpendReport) -> tuple[list[str | None], dict[date, list[Money]]]:
    costs: Counter[str | None] = Counter()
    for (_, label), totals, _ in daily.groups:
        costs[label] += totals.cost
    series = [label for label, cost in costs.most_common(MOST_SERIES) if cost]
    days: dict[date, list[Money]] = {}
    for (day, label), totals, _ in daily.groups:
        parts = days.setdefault(date.fromisoformat(day or ""), [0] * (len(series) + 1))
        parts[series.index(label) if label in series else -1] += totals.cost
    return series, days
