"""The SQLite file: connections, transactions, and getting it ready for use."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect, select, text
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from gateway.ledger import schema
from gateway.ledger.errors import LedgerError, cause_of

FILE_NAME = "ledger.sqlite3"
LOCK_TIMEOUT = 2.0
PREPARE_TIMEOUT = 20.0


class Database:
    """Every method blocks, so the server calls them from threads."""

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / FILE_NAME
        self._engine = create_engine(
            URL.create("sqlite", database=str(self.path)),
            # No implicit transactions: `writing` starts its own.
            connect_args={"timeout": LOCK_TIMEOUT, "isolation_level": None},
            pool_timeout=LOCK_TIMEOUT,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)

    def reading(self) -> Connection:
        return self._engine.connect()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            # A transaction that reads first and asks for the lock later fails at once instead of waiting its turn.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def prepare(self, currency_if_new: str) -> str:
        """Creates or upgrades the schema, and returns the ledger's currency. A current ledger is only read."""
        deadline = time.monotonic() + PREPARE_TIMEOUT
        while True:
            try:
                return self._currency_if_current() or self._upgrade(currency_if_new)
            except SQLAlchemyError as error:
                # Workers that start together meet here, and SQLite does not wait when it switches a file to WAL.
                if not _is_locked(error) or time.monotonic() > deadline:
                    raise LedgerError(f"Cannot open the ledger {self.path}: {cause_of(error)}. {_fix(error)}") from None
                time.sleep(0.05)

    def close(self) -> None:
        self._engine.dispose()

    def _currency_if_current(self) -> str | None:
        with self.reading() as connection:
            return _currency(connection) if _revision(connection) == schema.REVISION else None

    def _upgrade(self, currency_if_new: str) -> str:
        from gateway.ledger import migrations  # Alembic is slow to import and seldom needed.

        with self.writing() as connection:
            revision = _revision(connection)
            if revision is not None and revision not in migrations.known_revisions():
                raise LedgerError(
                    f"The ledger {self.path} was written by a newer release (schema {revision}). "
                    "Upgrade the gateway, or give it another --data-dir."
                )
            migrations.upgrade(connection)
            if currency := _currency(connection):
                return currency
            connection.execute(schema.settings.insert().values(name="currency", value=currency_if_new))
            return currency_if_new


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    # Journal files are deleted after a commit, so the commit must survive a power cut.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 16777216")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _currency(connection: Connection) -> str | None:
    currency: str | None = connection.scalar(
        select(schema.settings.c.value).where(schema.settings.c.name == "currency")
    )
    return currency


def _is_locked(error: SQLAlchemyError) -> bool:
    return isinstance(error, OperationalError) and "locked" in cause_of(error)


def _fix(error: SQLAlchemyError) -> str:
    if _is_locked(error):
        return "Close the program that is writing to it, and try again."
    if isinstance(error, OperationalError):
        return "Check that this user can write to the file and its folder, and that the disk has room."
    return "Restore the file from a backup, or move it away to start an empty ledger."
