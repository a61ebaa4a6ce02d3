"""Statements over many rows, in SQL that SQLite and PostgreSQL share.

They bypass SQLAlchemy's handling of each parameter, which costs more than the insert. Nor do they use `executemany`:
it gives up the interpreter lock at every row, and must then wait for a busy event loop to hand it back.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Connection, Table

from gateway.ledger.db.rows import Row

T = TypeVar("T")

_MAX_ROWS = 256


def insert(connection: Connection, table: Table, rows: Sequence[Row], *, skip_present: bool = True) -> None:
    _insert(connection, table, rows, "ON CONFLICT DO NOTHING" if skip_present else "")


def accumulate(connection: Connection, table: Table, rows: Sequence[Row], sums: Sequence[str]) -> None:
    """Where a row's key is already there, adds to the columns in `sums`."""
    additions = ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in sums)
    upsert(connection, table, rows, additions)


def upsert(connection: Connection, table: Table, rows: Sequence[Row], update: str) -> None:
    """Where a row's key is already there, applies `update`, which is the SQL that follows `DO UPDATE SET`."""
    key = ", ".join(table.primary_key.columns.keys())
    _insert(connection, table, rows, f"ON CONFLICT ({key}) DO UPDATE SET {update}")


def _insert(connection: Connection, table: Table, rows: Sequence[Row], on_conflict: str) -> None:
    columns = ", ".join(table.columns.keys())
    one_row = _placeholders(connection, len(table.columns))
    for chunk in _chunks(rows):
        values = ", ".join([one_row] * len(chunk))
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({columns}) VALUES {values} {on_conflict}",
            tuple(chain.from_iterable(chunk)),
        )


def delete(connection: Connection, table: Table, request_ids: Sequence[str]) -> None:
    for chunk in _chunks(request_ids):
        ids = _placeholders(connection, len(chunk))
        connection.exec_driver_sql(f"DELETE FROM {table.name} WHERE request_id IN {ids}", tuple(chunk))


def records(connection: Connection, table: Table, request_ids: Sequence[str]) -> dict[str, Any]:
    found = {}
    for chunk in _chunks(request_ids):
        ids = _placeholders(connection, len(chunk))
        query = f"SELECT request_id, record FROM {table.name} WHERE request_id IN {ids}"
        found.update({row.request_id: row.record for row in connection.exec_driver_sql(query, tuple(chunk))})
    return found


def _placeholders(connection: Connection, count: int) -> str:
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    return f"({', '.join([mark] * count)})"


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Sizes are powers of two, so that the driver's cache of prepared statements holds them all."""
    start, size = 0, _MAX_ROWS
    while start < len(items):
        while size > len(items) - start:
            size //= 2
        yield items[start : start + size]
        start += size
