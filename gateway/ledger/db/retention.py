"""Deletes single records and finished journals once they are old. docs/ledger.md says why the rest stays."""

from sqlalchemy import Connection, Table, func, select

from gateway.ledger.db.database import Database
from gateway.ledger.db.schema import calls, days, feedback, journals, prompt_calls, responses, spend

ROWS_AT_ONCE = 5000
# A monthly budget in a zone of its own needs the single amounts of the day in which its month began.
SHORTEST_FOR_AMOUNTS = 35 * 86400
# Once its records are gone, only a journal's row keeps a copy of it, as in a restored disk, from being booked again.
SHORTEST_FOR_JOURNALS = 400 * 86400


def prune(database: Database, retention: float, now: float) -> bool:
    """One short transaction's worth. True if there is more."""
    with database.writing() as connection:
        if not database.backend.take_turn(connection, "retention", wait=False):
            return False
        tables = (feedback, prompt_calls, responses, calls)
        more = [_delete_before(connection, table, _before(now, retention)) for table in tables]
        # Amounts go by whole days, marked first, so that no sum is taken over what is left of one.
        old = days.c.ends_at <= _before(now, max(retention, SHORTEST_FOR_AMOUNTS))
        connection.execute(days.update().where(old, days.c.itemised).values(itemised=False))
        if end := connection.scalar(select(func.max(days.c.ends_at)).where(old)):
            more.append(_delete_before(connection, spend, end))
        more.append(_delete_journals(connection, _before(now, max(retention, SHORTEST_FOR_JOURNALS))))
        return any(more)


def _before(now: float, seconds: float) -> int:
    return int(max(0, now - seconds) * 1000)


def _delete_before(connection: Connection, table: Table, end: int) -> bool:
    moment = table.c.started_at
    last = connection.scalar(select(moment).where(moment < end).order_by(moment).offset(ROWS_AT_ONCE).limit(1))
    connection.execute(table.delete().where(moment < end if last is None else moment <= last))
    return last is not None


def _delete_journals(connection: Connection, end: int) -> bool:
    """Reports go on naming those that are still open or have a gap."""
    finished = select(journals.c.name).where(journals.c.closed_at < end, journals.c.gap_from.is_(None))
    deleted = connection.execute(journals.delete().where(journals.c.name.in_(finished.limit(ROWS_AT_ONCE))))
    return deleted.rowcount == ROWS_AT_ONCE
