"""Reads the calls that are in a data folder's journals but not yet in the database."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, select

from gateway.ledger.db import bulk
from gateway.ledger.db.rows import CallRows
from gateway.ledger.db.schema import in_flight
from gateway.ledger.journal.files import BATCH_BYTES, Journal, JournalPosition
from gateway.ledger.journal.store import LineBatch, booked_position


class JournalBacklog:
    """The open segments of every journal in a data folder, and this worker's buffered lines.

    Create it before the database transaction begins. A segment that was deleted earlier is then in the transaction's
    snapshot, and one that is deleted later can still be read here, so no call is missed.
    """

    def __init__(self, data_dir: Path, currency: str, buffered: list[bytes], files: ExitStack) -> None:
        self._currency = currency
        self._buffered = buffered
        self._segments: dict[str, dict[int, BinaryIO]] = {}
        self._orphaned: set[str] = set()  # the journals whose worker is dead
        for journal in Journal.all_in(data_dir):
            if not journal.has_writer():
                self._orphaned.add(journal.name)
            opened = self._segments[journal.name] = {}
            for segment in journal.segments():
                with suppress(FileNotFoundError):
                    opened[segment] = files.enter_context(journal.path_of(segment).open("rb"))

    def unbooked_calls(self, connection: Connection, containing: bytes, deadline: float) -> Iterator[CallRows]:
        """Yield each finished or lost call once, unless the database has it.

        Records that lack the text `containing` are skipped without parsing. Raise TimeoutError after the deadline.
        """
        batches = [self._batches(connection, name, containing) for name in self._segments]
        seen: set[str] = set()
        for batch in chain([self._batch(self._buffered, containing)], *batches):
            if time.monotonic() > deadline:
                raise TimeoutError
            new = batch.ended.keys() - seen - bulk.booked_records(connection, list(batch.ended)).keys()
            seen |= new
            yield from (batch.ended[request_id] for request_id in new)

    def _batches(self, connection: Connection, name: str, containing: bytes) -> Iterator[LineBatch]:
        """Yield a journal's unbooked lines. If its worker is dead, the last batch has the calls left in flight."""
        start = booked_position(connection, name) or JournalPosition()
        begun: dict[str, bytes] = {}
        if name in self._orphaned:
            query = select(in_flight.c.request_id, in_flight.c.record).where(in_flight.c.journal == name)
            begun = {request_id: record for request_id, record in connection.execute(query) if containing in record}
        for segment, file in self._segments[name].items():
            if segment < start.segment:
                continue
            file.seek(start.offset if segment == start.segment else 0)
            while lines := file.readlines(BATCH_BYTES):
                batch = self._batch(lines, containing)
                begun |= batch.begun
                for request_id in batch.ended:
                    begun.pop(request_id, None)
                yield batch
        if name in self._orphaned:
            lost = LineBatch(self._currency)
            for request_id, record in begun.items():
                lost.add_ended(request_id, record)
            yield lost

    def _batch(self, lines: list[bytes], containing: bytes) -> LineBatch:
        return LineBatch(self._currency, (line for line in lines if containing in line))
