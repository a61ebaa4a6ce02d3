"""The calls in a data folder's journals that a view of the database does not have yet."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, select

from gateway.ledger.db import bulk
from gateway.ledger.db.rows import CallRows
from gateway.ledger.db.schema import calls, in_flight, journals
from gateway.ledger.journal.files import BATCH_BYTES, Journal, JournalPosition
from gateway.ledger.journal.store import LineBatch


class JournalBacklog:
    """Make it before the database's view is taken. A segment that is gone by then is in the view, and one that goes
    later can still be read here, so no call falls between the two.
    """

    def __init__(self, data_dir: Path, currency: str, unwritten: list[bytes], files: ExitStack) -> None:
        self._currency = currency
        self._unwritten = unwritten
        self._segments: dict[str, dict[int, BinaryIO]] = {}
        self._abandoned: set[str] = set()
        for journal in Journal.all_in(data_dir):
            if not journal.has_writer():
                self._abandoned.add(journal.name)
            opened = self._segments[journal.name] = {}
            for segment in journal.segments():
                with suppress(FileNotFoundError):
                    opened[segment] = files.enter_context(journal.path_of(segment).open("rb"))

    def bookings(self, connection: Connection, mentioning: bytes, deadline: float) -> Iterator[CallRows]:
        """Each call once, with those that a dead worker had in flight. Skips unparsed any record without the text."""
        query = select(journals.c.name, journals.c.segment, journals.c.byte_offset)
        rows = connection.execute(query.where(journals.c.name.in_(self._segments)))
        positions = {name: JournalPosition(segment, offset) for name, segment, offset in rows}
        batches = [
            self._batches(connection, name, positions.get(name, JournalPosition()), mentioning)
            for name in self._segments
        ]
        seen: set[str] = set()
        for batch in chain([self._batch(self._unwritten, mentioning)], *batches):
            if time.monotonic() > deadline:
                raise TimeoutError
            new = batch.ended.keys() - seen - bulk.records(connection, calls, list(batch.ended)).keys()
            seen |= new
            yield from (batch.ended[request_id] for request_id in new)

    def _batches(
        self, connection: Connection, name: str, start: JournalPosition, mentioning: bytes
    ) -> Iterator[LineBatch]:
        begun: dict[str, bytes] = {}
        if name in self._abandoned:
            query = select(in_flight.c.request_id, in_flight.c.record).where(in_flight.c.journal == name)
            begun = {request_id: record for request_id, record in connection.execute(query) if mentioning in record}
        for segment, file in self._segments[name].items():
            if segment < start.segment:
                continue
            file.seek(start.offset if segment == start.segment else 0)
            while lines := file.readlines(BATCH_BYTES):
                batch = self._batch(lines, mentioning)
                begun |= batch.begun
                for request_id in batch.ended:
                    begun.pop(request_id, None)
                yield batch
        if name in self._abandoned:
            lost = LineBatch(self._currency)
            for request_id, record in begun.items():
                lost.add_ended(request_id, record)
            yield lost

    def _batch(self, lines: list[bytes], mentioning: bytes) -> LineBatch:
        batch = LineBatch(self._currency)
        for line in lines:
            if mentioning in line:
                batch.add_line(line)
        return batch
