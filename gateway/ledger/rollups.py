"""Adds spend to the daily roll-ups, in the transaction that books it, so that the two always agree."""

import hashlib
from collections.abc import Sequence
from operator import add, itemgetter
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import orjson
from sqlalchemy import Connection

from gateway.ledger import bulk
from gateway.ledger.backend import Backend
from gateway.ledger.days import assign_days
from gateway.ledger.rows import Row
from gateway.ledger.schema import COUNTS, LABELS, ROLLUP_SUMS, ROLLUPS, spend
from gateway.model.money import UNIT

_Sums: TypeAlias = dict[tuple[Any, ...], Sequence[int]]

_MOMENT = spend.columns.keys().index("started_at")
_FIRST_LABEL = _MOMENT + 1
_FIRST_FIGURE = _FIRST_LABEL + len(LABELS)


def roll_up(connection: Connection, backend: Backend, rows: Sequence[Row], zone: ZoneInfo) -> None:
    """`rows` are rows of `spend`."""
    if not rows:
        return
    day_of = assign_days(connection, backend, {row[_MOMENT] for row in rows}, zone)
    finest: _Sums = {}
    for row in rows:
        _add(finest, (day_of[row[_MOMENT]], *row[_FIRST_LABEL:_FIRST_FIGURE]), row[_FIRST_FIGURE:])
    # Every replica takes rows in the same order, so none deadlocks, and the most contended ones last.
    for table, labels in reversed(ROLLUPS.items()):
        key_of = itemgetter(0, *(1 + LABELS.index(label) for label in labels))
        sums: _Sums = {}
        for key, figures in finest.items():
            _add(sums, key_of(key), figures)
        merged = sorted((_row(key, figures) for key, figures in sums.items()), key=itemgetter(0, 1))
        bulk.accumulate(connection, table, merged, ROLLUP_SUMS)


def _add(sums: _Sums, key: tuple[Any, ...], figures: Sequence[int]) -> None:
    earlier = sums.get(key)
    sums[key] = figures if earlier is None else list(map(add, earlier, figures))


def _row(key: tuple[Any, ...], figures: Sequence[int]) -> Row:
    day, *labels = key
    digest = hashlib.blake2b(orjson.dumps(labels), digest_size=16).digest()
    halves = [half for amount in figures[len(COUNTS) :] for half in divmod(amount, UNIT)]
    return (day, digest, *labels, *figures[: len(COUNTS)], *halves)
