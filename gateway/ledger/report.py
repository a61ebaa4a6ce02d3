"""Adds up spend, in integers throughout."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from gateway.ledger.fields import Field
from gateway.ledger.period import Period
from gateway.ledger.schema import spend
from gateway.model.money import Money

# A sum of billionths outgrows SQLite's 64 bits at 9 billion, which a month in rupiah or dong can reach. So each
# column is added up in two halves.
_HALF = 2**32


class Totals(NamedTuple):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Money = 0
    estimated_cost: Money = 0  # part of cost
    saved: Money = 0

    def plus(self, other: Sequence[int]) -> "Totals":
        return Totals(*map(add, self, other))


class Group(NamedTuple):
    labels: tuple[str | None, ...]
    totals: Totals


@dataclass(frozen=True, slots=True)
class Report:
    period: Period
    currency: str
    by: list[str]
    groups: list[Group]  # in the order of their labels, with absent ones last


def spend_report(connection: Connection, period: Period, fields: list[Field], currency: str) -> Report:
    start, end = period.bounds()
    keys = [field.expression for field in fields]
    columns = [spend.c[name] for name in Totals._fields]
    halves = [func.sum(half) for column in columns for half in (column // _HALF, column % _HALF)]
    query = select(*keys, *halves).where(spend.c.started_at >= start, spend.c.started_at < end).group_by(*keys)
    totals: dict[tuple[str | None, ...], Totals] = {}
    for row in connection.execute(query):
        labels = tuple(field.label(value) for field, value in zip(fields, row, strict=False))
        highs, lows = row[len(keys) :: 2], row[len(keys) + 1 :: 2]
        sums = [int(high) * _HALF + int(low) for high, low in zip(highs, lows, strict=True)]
        totals[labels] = totals.get(labels, Totals()).plus(sums)
    groups = sorted(map(Group._make, totals.items()), key=_order)
    return Report(period, currency, [field.name for field in fields], groups)


def _order(group: Group) -> list[tuple[bool, str]]:
    return [(label is None, label or "") for label in group.labels]
