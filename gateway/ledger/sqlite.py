"""A ledger in a file in the data folder."""

import sqlite3
import time
from pathlib import Path
from typing import cast

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from gateway.ledger.backend import IDLE_CONNECTIONS, MAX_CONNECTIONS, Chore
from gateway.ledger.errors import LedgerError, Unavailable, cause_of

FILE_NAME = "ledger.sqlite3"
LOCK_TIMEOUT = 2.0
_STEPS_BETWEEN_CHECKS = 2_000_000  # seldom, since each check takes the interpreter lock


class Sqlite:
    how_to_start_anew = "start a new ledger with another --data-dir"

    def __init__(self, data_dir: Path) -> None:
        self.name = str(data_dir / FILE_NAME)
        self.engine = create_engine(
            URL.create("sqlite", database=self.name),
            # No implicit transactions: `begin` starts its own.
            connect_args={"timeout": LOCK_TIMEOUT, "isolation_level": None},
            pool_size=IDLE_CONNECTIONS,
            max_overflow=MAX_CONNECTIONS - IDLE_CONNECTIONS,
            pool_timeout=LOCK_TIMEOUT,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)

    def begin(self, connection: Connection, seconds: float, *, writing: bool) -> None:
        deadline = time.monotonic() + seconds
        driver = cast(sqlite3.Connection, connection.connection.driver_connection)
        driver.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        connection.exec_driver_sql(f"PRAGMA query_only = {not writing}")
        # A transaction that reads first and asks for the lock later fails at once instead of waiting its turn.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def take_turn(self, connection: Connection, chore: Chore, *, wait: bool = True) -> bool:
        return True  # There is one writer at a time.

    def check_suitable(self, connection: Connection) -> None:
        """Any SQLite file can hold any text."""

    def failure_to_open(self, error: SQLAlchemyError) -> LedgerError:
        fault = f"Cannot open the ledger {self.name}: {cause_of(error)}."
        if not isinstance(error, OperationalError):
            return LedgerError(f"{fault} Restore the file from a backup, or move it away to start an empty ledger.")
        if "locked" in cause_of(error):
            return Unavailable(f"{fault} Close the program that is writing to it, and try again.")
        return LedgerError(f"{fault} Check that this user can write to it and its folder, and that the disk has room.")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Workers that start together meet here, and SQLite does not wait when it switches a file to WAL.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    # Journal files are deleted after a commit, so the commit must survive a power cut.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA journal_size_limit = 16777216")
