"""The ledger as a command sees it, whether or not the gateway is running."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from gateway.ledger.adoption import adopt
from gateway.ledger.database import Database, currency_of, revision_of
from gateway.ledger.errors import BadQuery, LedgerError, cause_of
from gateway.ledger.journal import Journal
from gateway.ledger.reports.fields import read_fields
from gateway.ledger.reports.spend import Query, Report, spend_report
from gateway.ledger.schema import journals
from gateway.ledger.sqlite import FILE_NAME
from gateway.ledger.store import Store
from gateway.model.secret import Secret

DRAIN_TIMEOUT = 2.0
REPORT_TIMEOUT = 600.0
SILENCE_BEFORE_WRITE_OFF = 3600.0


def read_spend(data_dir: Path, url: Secret | None, query: Query, now: datetime) -> Report:
    read_fields(query.by)  # A mistake here is named before any fault of the database.
    with existing_ledger(data_dir, url, query.period.timezone) as store:
        behind = gather_journals(data_dir, store)
        with store.database.reading(REPORT_TIMEOUT) as connection:
            return spend_report(connection, query, now, behind)


@contextmanager
def existing_ledger(data_dir: Path, url: Secret | None, timezone: ZoneInfo) -> Iterator[Store]:
    """Never creates one. Faults of the database, in the block too, come out as LedgerError."""
    database = Database(data_dir, url)
    try:
        if url is None and not (data_dir / FILE_NAME).is_file():
            raise LedgerError(
                f"There is no ledger in {data_dir.absolute()}. `gateway serve` creates one; "
                "if it keeps its data elsewhere, name that folder with --data-dir."
            )
        currency = _stored_currency(database)
        database.prepare(currency)
        yield Store(database, currency, timezone)
    except (OSError, SQLAlchemyError) as error:
        raise LedgerError(
            f"Cannot use the ledger {database.backend.name}: {cause_of(error)}. "
            "Check that the database is sound, and that this user has the right to use it."
        ) from None
    finally:
        database.close()


def gather_journals(data_dir: Path, store: Store) -> dict[str, str]:
    """Books what dead workers left, and gives live ones a moment to drain. Returns those that still hold more."""
    behind = {}
    ends = {}
    for journal in Journal.all_in(data_dir):
        try:
            for _ in adopt(journal, store):
                pass
            ends[journal.name] = journal.end()
        except (OSError, SQLAlchemyError, LedgerError) as error:
            behind[journal.name] = cause_of(error).rstrip(".")
    deadline = time.monotonic() + DRAIN_TIMEOUT
    while (late := [name for name, end in ends.items() if store.position(name) < end]) and time.monotonic() < deadline:
        time.sleep(0.05)
    return behind | dict.fromkeys(late, "its worker is behind")


def write_off(store: Store, name: str, now: float) -> None:
    """Stops waiting for a journal whose disk is gone. Reports on the time that it was silent go on saying so."""
    with store.database.reading() as connection:
        row = (
            connection.execute(select(journals).where(journals.c.name == name)).first() if name.isprintable() else None
        )
    if row is None:
        raise BadQuery(f"The ledger knows no journal {name!r}. Copy the name from the report.")
    if row.closed_at is not None:
        return
    heard = (row.complete_until or row.opened_at) / 1000
    if now - heard < SILENCE_BEFORE_WRITE_OFF:
        raise BadQuery(f"The journal {name} was heard from within the last hour, so its records may still arrive.")
    store.note_gap(name, heard, now)
    store.close_journal(name)


def _stored_currency(database: Database) -> str:
    try:
        with database.reading() as connection:
            if revision_of(connection) is None:
                raise LedgerError(f"There is no ledger in {database.backend.name}. `gateway serve` creates one.")
            return currency_of(connection)
    except SQLAlchemyError as error:
        raise database.backend.failure_to_open(error) from None
