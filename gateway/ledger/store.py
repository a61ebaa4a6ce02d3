"""Books journal lines in the database. Doing any of this twice changes nothing."""

import hashlib
import time

from sqlalchemy import Connection, func, select

from gateway.ledger import bulk
from gateway.ledger.alarm import log
from gateway.ledger.batch import SECOND_RECORD, Batch
from gateway.ledger.database import Database
from gateway.ledger.journal import Position
from gateway.ledger.schema import calls, in_flight, journals, responses, set_aside, spend

_LOST_PER_TRANSACTION = 512


class Store:
    def __init__(self, database: Database, currency: str) -> None:
        self._database = database
        self._currency = currency

    def find(self, request_id: str, tenant: str) -> bytes | None:
        query = select(calls.c.record).where(calls.c.request_id == request_id, calls.c.tenant == tenant)
        with self._database.reading() as connection:
            record: str | None = connection.scalar(query)
        return None if record is None else record.encode()

    def find_response(self, response_id: str, tenant: str) -> bytes | None:
        query = (
            select(calls.c.record)
            .join(responses, responses.c.request_id == calls.c.request_id)
            .where(responses.c.response_id == response_id, responses.c.tenant == tenant)
        )
        with self._database.reading() as connection:
            record: str | None = connection.scalar(query)
        return None if record is None else record.encode()

    def position(self, journal: str) -> Position:
        query = select(journals.c.segment, journals.c.byte_offset).where(journals.c.name == journal)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return Position(*row) if row else Position()

    def count_set_aside(self) -> int:
        with self._database.reading() as connection:
            return connection.scalar(select(func.count()).select_from(set_aside)) or 0

    def book(self, journal: str, lines: list[bytes], position: Position, complete_until: float | None) -> None:
        """The lines, and the position after them, in one transaction."""
        batch = Batch(self._currency)
        for line in lines:
            batch.add_line(line)
        progress = {"segment": position.segment, "byte_offset": position.offset}
        if complete_until is not None:
            progress["complete_until"] = int(complete_until * 1000)
        with self._database.writing() as connection:
            bulk.delete(connection, in_flight, [*batch.begun, *batch.ended])
            bulk.insert(connection, in_flight, [(key, journal, record) for key, record in batch.begun.items()])
            for request_id, earlier in _book_ended(connection, batch).items():
                if (record := batch.ended[request_id].record) != earlier:
                    batch.unusable.append((record.encode(), SECOND_RECORD))
            _set_aside(connection, journal, batch)
            if not connection.execute(journals.update().where(journals.c.name == journal), progress).rowcount:
                connection.execute(journals.insert(), {"name": journal, **progress})
        _log_unusable(journal, batch)

    def close_journal(self, journal: str) -> int:
        """For a journal that has been booked to its end: its calls still in flight are lost. Returns how many."""
        query = select(in_flight.c.request_id, in_flight.c.record).where(in_flight.c.journal == journal)
        lost = 0
        while True:
            batch = Batch(self._currency)
            with self._database.writing() as connection:
                rows = connection.execute(query.limit(_LOST_PER_TRANSACTION)).all()
                if not rows:
                    still_open = (journals.c.name == journal) & journals.c.closed_at.is_(None)
                    connection.execute(journals.update().where(still_open), {"closed_at": _now()})
                    return lost
                for request_id, record in rows:
                    batch.add_ended(request_id, record)
                lost += len(batch.ended) - len(_book_ended(connection, batch))
                _set_aside(connection, journal, batch)
                bulk.delete(connection, in_flight, [row.request_id for row in rows])
            _log_unusable(journal, batch)


def _book_ended(connection: Connection, batch: Batch) -> dict[str, str]:
    """The one place where a call enters the books. Returns the records of those that were there already."""
    present = bulk.records(connection, calls, list(batch.ended))
    new = [booking for request_id, booking in batch.ended.items() if request_id not in present]
    bulk.insert(connection, calls, [booking.call for booking in new])
    bulk.insert(connection, spend, [row for booking in new for row in booking.spend])
    bulk.insert(connection, responses, [row for booking in new for row in booking.responses])
    return present


def _set_aside(connection: Connection, journal: str, batch: Batch) -> None:
    rows = [
        (hashlib.sha256(journal.encode() + line).hexdigest(), journal, _now(), reason, line)
        for line, reason in batch.unusable
    ]
    bulk.insert(connection, set_aside, rows)


def _log_unusable(journal: str, batch: Batch) -> None:
    if batch.unusable:
        fields = {"journal": journal, "lines": len(batch.unusable), "first_reason": batch.unusable[0][1]}
        log.error("ledger set aside lines that it cannot book", extra={"fields": fields})


def _now() -> int:
    return int(time.time() * 1000)
