"""The ledger as a command sees it, whether or not the gateway is running."""

import time
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from gateway.ledger.adoption import adopt
from gateway.ledger.database import Database
from gateway.ledger.errors import LedgerError, cause_of
from gateway.ledger.fields import Field
from gateway.ledger.journal import Journal
from gateway.ledger.period import Period
from gateway.ledger.report import Report, spend_report
from gateway.ledger.store import Store

DRAIN_TIMEOUT = 2.0


def read_spend(data_dir: Path, currency: str, period: Period, fields: list[Field]) -> tuple[Report, list[str]]:
    """The report, and warnings about whatever it may lack."""
    database = Database(data_dir)
    try:
        if not database.path.is_file():
            raise LedgerError(
                f"There is no ledger in {data_dir.absolute()}. `gateway serve` creates one; "
                "if it keeps its data elsewhere, name that folder with --data-dir."
            )
        stored_currency = database.prepare(currency)
        store = Store(database, stored_currency)
        warnings = _gather_journals(data_dir, store)
        if stored_currency != currency:
            warnings.append(f"Amounts are in the ledger's currency, {stored_currency}, not the policy's {currency}.")
        if count := store.count_set_aside():
            warnings.append(f"Journal lines that could not be booked: {count}. See the ledger's set_aside table.")
        with database.reading() as connection:
            return spend_report(connection, period, fields, stored_currency), warnings
    except (OSError, SQLAlchemyError) as error:
        raise LedgerError(
            f"Cannot read the ledger {database.path}: {cause_of(error)}. "
            "Check that the file is whole, and run this as the user that runs the gateway."
        ) from None
    finally:
        database.close()


def _gather_journals(data_dir: Path, store: Store) -> list[str]:
    """Books what dead workers left, and gives live ones a moment to drain what they have written so far."""
    warnings = []
    ends = {}
    for journal in Journal.all_in(data_dir):
        try:
            for _ in adopt(journal, store):
                pass
            ends[journal.name] = journal.end()
        except (OSError, SQLAlchemyError, LedgerError) as error:
            warnings.append(f"The report may lack calls in the journal {journal.name}: {cause_of(error)}")
    deadline = time.monotonic() + DRAIN_TIMEOUT
    while behind := [name for name, end in ends.items() if store.position(name) < end]:
        if time.monotonic() > deadline:
            warnings += [f"The report may lack calls in the journal {name}: its worker is behind." for name in behind]
            break
        time.sleep(0.05)
    return warnings
