"""Journal lines, sorted into what each table gets from them.

Books journal lines in the database. Doing any of this twice changes nothing.
"""

import hashlib
import time
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, case, func, select

from gateway.ledger.db import bulk
from gateway.ledger.db.database import Database
from gateway.ledger.db.rollups import roll_up
from gateway.ledger.db.rows import CallRows, Row, started_at_of, to_call_rows
from gateway.ledger.db.schema import calls, in_flight, journals, prompt_calls, responses, set_aside, spend, storable
from gateway.ledger.errors import log
from gateway.ledger.journal.files import BEGIN, JournalPosition, decode_line, opened_at
from gateway.ledger.owned_ids import book_made_ids

SECOND_RECORD = "the call already has another record"


class LineBatch:
    def __init__(self, currency: str) -> None:
        self.begun: dict[str, bytes] = {}  # not parsed, since nearly all are superseded
        self.ended: dict[str, CallRows] = {}
        self.unusable: list[tuple[bytes, str]] = []  # each with its reason
        self._currency = currency

    def add_line(self, line: bytes) -> None:
        try:
            kind, request_id, record = decode_line(line)
        except ValueError as error:
            self.unusable.append((line, str(error)))
            return
        if kind == BEGIN:
            self.begun[request_id] = record
        else:
            self.add_ended(request_id, record)

    def add_ended(self, request_id: str, record: bytes) -> None:
        try:
            booking = to_call_rows(request_id, record, self._currency)
        except ValueError as error:
            # What `begin` wrote stands, so the call still reaches the books, as lost.
            self.unusable.append((record, str(error)))
            return
        self.begun.pop(request_id, None)
        if self.ended.setdefault(request_id, booking).record != booking.record:
            self.unusable.append((record, SECOND_RECORD))


_LOST_PER_TRANSACTION = 512


class RecordStore:
    def __init__(self, database: Database, currency: str, timezone: ZoneInfo) -> None:
        self.database = database
        self.currency = currency
        self.timezone = timezone

    def position(self, journal: str) -> JournalPosition:
        with self.database.reading() as connection:
            return _position(connection, journal) or JournalPosition()

    def book(self, journal: str, lines: list[bytes], position: JournalPosition, complete_until: float | None) -> None:
        """The lines, and the position after them, in one transaction."""
        batch = self._batch(lines)  # before the transaction, which others may be waiting for
        progress = {"segment": position.segment, "byte_offset": position.offset}
        if complete_until is not None:
            progress["complete_until"] = int(complete_until * 1000)
        with self.database.writing() as connection:
            if (booked := _position(connection, journal, lock=True)) is None:
                row = {"name": journal, "opened_at": opened_at(journal) or _now(), **progress}
                connection.execute(journals.insert(), row)
            else:
                # A commit can succeed although its answer never arrives.
                if len(new := _lines_after(booked, lines, position)) < len(lines):
                    batch = self._batch(new)
                connection.execute(journals.update().where(journals.c.name == journal), progress)
            bulk.delete(connection, in_flight, [*batch.begun, *batch.ended])
            begun = [(key, journal, started_at_of(record), record) for key, record in batch.begun.items()]
            bulk.insert(connection, in_flight, begun)
            for request_id, earlier in self._book_ended(connection, batch).items():
                if (record := batch.ended[request_id].record) != earlier:
                    batch.unusable.append((record.encode(), SECOND_RECORD))
            _set_aside(connection, journal, batch)
        _log_unusable(journal, batch)

    def book_unwritten(self, journal: str, lines: list[bytes]) -> None:
        """Book final records that the journal could not take, and which so have no position in it."""
        batch = self._batch(lines)
        with self.database.writing() as connection:
            bulk.delete(connection, in_flight, list(batch.ended))
            self._book_ended(connection, batch)
            _set_aside(connection, journal, batch)
        _log_unusable(journal, batch)

    def note_gap(self, journal: str, start: float, end: float) -> None:
        """Records of calls that began in this time may never arrive."""
        first = int(start * 1000)
        earliest = case((journals.c.gap_from < first, journals.c.gap_from), else_=first)
        update = journals.update().where(journals.c.name == journal)
        with self.database.writing() as connection:
            connection.execute(update.values(gap_from=earliest, gap_until=int(end * 1000)))

    def close_journal(self, journal: str) -> int:
        """For a journal that has been booked to its end: its calls still in flight are lost. Returns how many."""
        query = select(in_flight.c.request_id, in_flight.c.record).where(in_flight.c.journal == journal)
        lost = 0
        while True:
            batch = LineBatch(self.currency)
            with self.database.writing() as connection:
                rows = connection.execute(query.limit(_LOST_PER_TRANSACTION)).all()
                if not rows:
                    closed_at = func.coalesce(journals.c.closed_at, _now())
                    connection.execute(journals.update().where(journals.c.name == journal).values(closed_at=closed_at))
                    return lost
                for request_id, record in rows:
                    batch.add_ended(request_id, record)
                bulk.delete(connection, in_flight, [row.request_id for row in rows])
                lost += len(batch.ended) - len(self._book_ended(connection, batch))
                _set_aside(connection, journal, batch)
            _log_unusable(journal, batch)

    def _batch(self, lines: list[bytes]) -> LineBatch:
        batch = LineBatch(self.currency)
        for line in lines:
            batch.add_line(line)
        return batch

    def _book_ended(self, connection: Connection, batch: LineBatch) -> dict[str, str]:
        """The one place where a call enters the books. Returns the records of those that were there already."""
        present = bulk.records(connection, calls, list(batch.ended))
        new = [booking for request_id, booking in batch.ended.items() if request_id not in present]
        # If another replica is booking the same call, this transaction fails, and its next try finds the call present.
        bulk.insert(connection, calls, [booking.call for booking in new], skip_present=False)
        bulk.insert(connection, responses, [row for booking in new for row in booking.responses])
        bulk.insert(connection, prompt_calls, [booking.prompt_call for booking in new if booking.prompt_call])
        book_made_ids(connection, [made for booking in new for made in booking.made_ids], _now())
        amounts = [row for booking in new for row in booking.spend]
        bulk.insert(connection, spend, amounts)
        roll_up(connection, self.database.backend, amounts, self.timezone)
        return present


def _position(connection: Connection, journal: str, *, lock: bool = False) -> JournalPosition | None:
    query = select(journals.c.segment, journals.c.byte_offset).where(journals.c.name == journal)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return JournalPosition(*row) if row else None


def _lines_after(booked: JournalPosition, lines: list[bytes], end: JournalPosition) -> list[bytes]:
    offset = end.offset - sum(map(len, lines))
    for index, line in enumerate(lines):
        if (end.segment, offset) >= booked:
            return lines[index:]
        offset += len(line)
    return []


def _set_aside(connection: Connection, journal: str, batch: LineBatch) -> None:
    rows: list[Row] = []
    for line, reason in batch.unusable:
        digest = hashlib.sha256(journal.encode() + line).hexdigest()
        rows.append((digest, journal, started_at_of(line) or _now(), storable(reason), line))
    bulk.insert(connection, set_aside, rows)


def _log_unusable(journal: str, batch: LineBatch) -> None:
    if batch.unusable:
        fields = {"journal": journal, "lines": len(batch.unusable), "first_reason": batch.unusable[0][1]}
        log.error("ledger set aside lines that it cannot book", extra={"fields": fields})


def _now() -> int:
    return int(time.time() * 1000)
