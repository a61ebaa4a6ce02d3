"""Whose spend a budget counts.

What a budget has to start from.
"""

import time
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import orjson
from sqlalchemy import Connection, func, select

from gateway.ledger.db.database import Database
from gateway.ledger.db.rollups import days_within
from gateway.ledger.db.rows import Row
from gateway.ledger.db.schema import calls, journals, settings, spend, storable
from gateway.ledger.journal.backlog import JournalBacklog
from gateway.ledger.journal.writer import JournalWriter
from gateway.ledger.reports.completeness import SILENCE_MS
from gateway.ledger.reports.fields import ReportField, read_field
from gateway.ledger.reports.sums import GroupLabels, sum_spend
from gateway.model.money import Money

_COLUMNS = spend.columns.keys()


@dataclass(frozen=True, slots=True)
class SpendScope:
    """Whose spend a budget counts. With no tenant it is the whole gateway's.

    A `value` of None selects the calls that have no value for `field`.
    """

    tenant: str | None = None
    field: str | None = None  # as in a report
    value: str | None = None
    loose_bounds: bool = True  # as `Budget.counts_loose_bounds`. Without it, those calls count at their cost

    def where(self) -> dict[ReportField, str | None]:
        where: dict[ReportField, str | None] = {} if self.tenant is None else {read_field("tenant"): self.tenant}
        return where if self.field is None else where | {read_field(self.field): self.value}

    def mention(self) -> bytes:
        """What the JSON of every call in the scope contains, however it escapes characters."""
        names = (name for name in (self.value, self.tenant) if name and name.isascii() and name.isprintable())
        return next(map(orjson.dumps, names), b"")

    def includes(self, spend_row: Row) -> bool:
        row = dict(zip(_COLUMNS, spend_row, strict=True))
        return all(
            field.label(row) == (value if field.tag else storable(value)) for field, value in self.where().items()
        )


TIMEOUT = 5.0
# The setting in which an upgrade from release 0.1.0 leaves its time. Earlier upper bounds are whole output caps.
CLOSE_BOUNDS_SINCE = "close_bounds_since"

_MOMENT, _COST, _BOUND = map(_COLUMNS.index, ("started_at", "cost", "cost_upper_bound"))
_OUTCOME = calls.columns.keys().index("outcome")
_UTC = ZoneInfo("UTC")


class Spent:
    def __init__(self, database: Database, data_dir: Path, currency: str, appender: JournalWriter) -> None:
        self._database, self._data_dir, self._currency, self._appender = database, data_dir, currency, appender

    def between(self, start: int, end: int, scope: SpendScope, upper_bounds: bool) -> Money:
        deadline = time.monotonic() + TIMEOUT
        with ExitStack() as files:
            # In the order that a record moves, so that it is met at least once: memory, journal, database.
            backlog = JournalBacklog(self._data_dir, self._currency, self._appender.unwritten_lines(), files)
            with self._database.reading(TIMEOUT) as connection:
                total = count_spend(connection, (start, end), scope, upper_bounds, at_least=True).total()
                bounds_from = _bounds_from(connection, (start, end), scope, upper_bounds)
                for call in backlog.bookings(connection, scope.mention(), deadline):
                    is_loose = call.call[_OUTCOME] == "lost" and not scope.loose_bounds
                    for row in call.spend:
                        if start <= row[_MOMENT] < end and scope.includes(row):
                            total += row[_COST if is_loose or row[_MOMENT] < bounds_from else _BOUND]
        return int(total)


def count_spend(
    connection: Connection,
    span: tuple[int, int],
    scope: SpendScope,
    upper_bounds: bool,
    by: Sequence[ReportField] = (),
    *,
    at_least: bool = False,
) -> Counter[GroupLabels]:
    """The spend in the database as a budget counts it, for each group. The rest is as for `add_up`."""
    start, end = span
    bounds_from = _bounds_from(connection, span, scope, upper_bounds)
    counted: Counter[GroupLabels] = Counter()
    for part, figure in (((start, bounds_from), "cost"), ((bounds_from, end), "cost_upper_bound")):
        if part[0] < part[1]:
            sums = sum_spend(connection, part, _UTC, by, scope.where(), at_least=at_least)
            counted.update({labels: getattr(totals, figure) for labels, totals in sums.groups.items()})
    if bounds_from < end and not scope.loose_bounds:
        is_same = (calls.c.started_at == spend.c.started_at) & (calls.c.request_id == spend.c.request_id)
        is_lost = (calls.c.outcome == "lost") & (calls.c.started_at >= bounds_from) & (calls.c.started_at < end)
        conditions = [field.condition(spend, value) for field, value in scope.where().items()]
        for row in connection.execute(select(spend).join(calls, is_same).where(is_lost, *conditions)):
            if scope.includes(tuple(row)):
                labels = tuple(field.label(dict(zip(_COLUMNS, row, strict=True))) for field in by)
                counted[labels] -= row[_BOUND] - row[_COST]
    return counted


def _bounds_from(connection: Connection, span: tuple[int, int], scope: SpendScope, upper_bounds: bool) -> int:
    """The moment in the span from which calls count at their upper bounds."""
    if not upper_bounds or scope.loose_bounds:
        return span[0] if upper_bounds else span[1]
    upgraded_at = connection.scalar(select(settings.c.value).where(settings.c.name == CLOSE_BOUNDS_SINCE))
    if (moment := int(upgraded_at or 0)) <= span[0]:
        return span[0]
    # A day whose single records have been pruned cannot be split, and would count on both sides.
    pruned = (day.ends_at for day in days_within(connection, moment, moment + 1) if not day.itemised)
    return min(next(pruned, moment), span[1])


def closed_journals(connection: Connection, names: Set[str]) -> set[str]:
    query = select(journals.c.name).where(journals.c.name.in_(names), journals.c.closed_at.is_not(None))
    return set(connection.scalars(query))


def count_running_workers(connection: Connection) -> int:
    heard_at, lately = func.coalesce(journals.c.complete_until, journals.c.opened_at), time.time() * 1000 - SILENCE_MS
    return connection.scalar(select(func.count()).where(journals.c.closed_at.is_(None), heard_at >= int(lately))) or 0
