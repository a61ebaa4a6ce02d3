from typing import Literal, Protocol, TypeAlias

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from gateway.ledger.errors import LedgerError

LockName: TypeAlias = Literal["migration", "new day", "retention"]

# Enough for the drain and every lane's threads together, so that none waits for another's connection.
MAX_CONNECTIONS = 10
IDLE_CONNECTIONS = 3


class DatabaseBackend(Protocol):
    """All that differs between SQLite and PostgreSQL."""

    engine: Engine
    name: str  # safe to show
    how_to_start_anew: str

    def begin(self, connection: Connection, seconds: float, *, writing: bool) -> None:
        """Statements fail after `seconds`. One that only reads sees a single moment throughout."""

    def take_turn(self, connection: Connection, chore: LockName, *, wait: bool = True) -> bool:
        """Keeps every other writer from this chore until the transaction ends. False if it would have to wait."""

    def checkpoint(self) -> None:
        """Move every commit into the database's main file, if it has one, so that a copy of that file is whole."""

    def check_suitable(self, connection: Connection) -> None: ...

    def failure_to_open(self, error: SQLAlchemyError) -> LedgerError: ...
