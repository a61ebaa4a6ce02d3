"""What a budget has to start from."""

import time
from contextlib import ExitStack
from pathlib import Path
from zoneinfo import ZoneInfo

from gateway.ledger.appender import Appender
from gateway.ledger.backlog import Backlog
from gateway.ledger.database import Database
from gateway.ledger.reports.sums import add_up
from gateway.ledger.schema import spend
from gateway.ledger.scope import Scope
from gateway.model.money import Money

TIMEOUT = 5.0

_COLUMNS = spend.columns.keys()
_MOMENT = _COLUMNS.index("started_at")


class Spent:
    def __init__(self, database: Database, data_dir: Path, currency: str, appender: Appender) -> None:
        self._database, self._data_dir, self._currency, self._appender = database, data_dir, currency, appender

    def between(self, start: int, end: int, scope: Scope, upper_bounds: bool) -> Money:
        deadline = time.monotonic() + TIMEOUT
        figure = "cost_upper_bound" if upper_bounds else "cost"
        column = _COLUMNS.index(figure)
        with ExitStack() as files:
            # In the order that a record moves, so that it is met at least once: memory, journal, database.
            backlog = Backlog(self._data_dir, self._currency, self._appender.unwritten_lines(), files)
            with self._database.reading(TIMEOUT) as connection:
                booked = add_up(connection, (start, end), ZoneInfo("UTC"), where=scope.where(), at_least=True)
                rows = (row for call in backlog.bookings(connection, scope.mention(), deadline) for row in call.spend)
                unbooked = sum(row[column] for row in rows if start <= row[_MOMENT] < end and scope.includes(row))
        return int(getattr(booked.total, figure) + unbooked)
