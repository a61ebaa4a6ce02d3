"""Statements over many rows, in SQL that SQLite and PostgreSQL share.

Inserts are written as one multi-row statement. SQLAlchemy's handling of each parameter costs more than the insert
itself, and `executemany` releases the GIL at every row and must then wait for a busy event loop to hand it back.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from sqlalchemy import Connection, Table, select

from gateway.ledger.db.rows import Row
from gateway.ledger.db.schema import calls

_MAX_ROWS = 256
_MAX_IDS = 1000


def insert(connection: Connection, table: Table, rows: Sequence[Row], *, skip_present: bool = True) -> None:
    """Insert rows. One whose key exists is skipped, or raises IntegrityError if `skip_present` is False."""
    _insert(connection, table, rows, "ON CONFLICT DO NOTHING" if skip_present else "")


def upsert(connection: Connection, table: Table, rows: Sequence[Row], update: str) -> None:
    """Insert rows. Where a key exists, apply `update` instead, which is the SQL that follows `DO UPDATE SET`."""
    key = ", ".join(table.primary_key.columns.keys())
    _insert(connection, table, rows, f"ON CONFLICT ({key}) DO UPDATE SET {update}")


def _insert(connection: Connection, table: Table, rows: Sequence[Row], on_conflict: str) -> None:
    columns = ", ".join(table.columns.keys())
    placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    one_row = f"({', '.join([placeholder] * len(table.columns))})"
    for chunk in _row_chunks(rows):
        values = ", ".join([one_row] * len(chunk))
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({columns}) VALUES {values} {on_conflict}",
            tuple(chain.from_iterable(chunk)),
        )


def delete(connection: Connection, table: Table, request_ids: Sequence[str]) -> None:
    for chunk in id_chunks(request_ids):
        connection.execute(table.delete().where(table.c.request_id.in_(chunk)))


def booked_records(connection: Connection, request_ids: Sequence[str]) -> dict[str, str]:
    """Return the records of those calls that are booked, by request id."""
    query = select(calls.c.request_id, calls.c.record)
    results = (connection.execute(query.where(calls.c.request_id.in_(chunk))) for chunk in id_chunks(request_ids))
    return {request_id: record for rows in results for request_id, record in rows}


def id_chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Split ids into lists that are short enough for an IN clause."""
    return (ids[start : start + _MAX_IDS] for start in range(0, len(ids), _MAX_IDS))


def _row_chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Split rows into chunks whose sizes are powers of two, so that the driver needs few prepared statements."""
    start, size = 0, _MAX_ROWS
    while start < len(rows):
        while size > len(rows) - start:
            size //= 2
        yield rows[start : start + size]
        start += size
