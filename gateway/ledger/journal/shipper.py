"""Booking what a worker left behind.

The thread that moves a worker's journal into the database. The backlog stays on disk, never in memory.
"""

import math
import threading
import time
import traceback
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from gateway.ledger.db.retention import prune
from gateway.ledger.errors import FaultLog, LedgerError, cause_of, log
from gateway.ledger.journal.files import Journal, JournalPosition
from gateway.ledger.journal.store import RecordStore
from gateway.ledger.journal.writer import JournalWriter


def finish_journal(journal: Journal, store: RecordStore) -> Iterator[None]:
    """Books the rest of a locked journal that nobody writes to any more, and removes it.

    Yields after each batch, so that a worker can keep up with its own journal meanwhile.
    """
    position = store.position(journal.name)
    while True:
        lines, position = journal.read(position, growing=False)
        if not lines:
            break
        store.book(journal.name, lines, position, None)
        journal.remove_before(position)
        yield
    if lost := store.close_journal(journal.name):
        log.warning("calls in flight were booked as lost", extra={"fields": {"journal": journal.name, "calls": lost}})
    journal.remove()


def recover_journal(journal: Journal, store: RecordStore) -> Generator[None, None, None]:
    """Winds up a journal if its worker is dead."""
    if journal.try_lock():
        try:
            yield from finish_journal(journal, store)
        finally:
            journal.unlock()


INTERVAL = 0.5  # Longer makes larger and cheaper batches, but a record must be visible everywhere within 2 s.
ADOPTION_INTERVAL = 1.0
HEARTBEAT_INTERVAL = 10.0
PRUNING_INTERVAL = 60.0
_UNWRITTEN_PER_TRANSACTION = 1024


class JournalShipper(threading.Thread):
    def __init__(
        self, data_dir: Path, journal: Journal, appender: JournalWriter, store: RecordStore, retention: float | None
    ) -> None:
        # A daemon, so that a stuck database cannot keep the process alive. The journal outlives it.
        super().__init__(name="ledger-drain", daemon=True)
        self.alarm = FaultLog("ledger database cannot be written", "ledger database can be written again")
        self.drained_bytes = 0
        self.caught_up_at = time.monotonic()
        self.calls_journaled_until = math.inf  # A call that began later may not have a line in the journal yet.
        self.first_round_done = threading.Event()
        self.journal = journal
        self.retention = retention
        self._data_dir = data_dir
        self._appender = appender
        self._store = store
        self._position = JournalPosition()
        self._heartbeat_due = self._adoption_due = self._pruning_due = 0.0
        self._noted_gap: tuple[float, float] | None = None
        self._unadoptable: set[str] = set()
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Book what is left and end the thread, without waiting for that. Close the appender first."""
        self._stopping.set()

    def discard(self) -> None:
        """In place of `start`, for a ledger that could not be opened."""
        self._appender.close()
        self.journal.remove()
        self.journal.unlock()
        self._store.database.close()

    def database_failed(self, error: Exception) -> None:
        self.alarm.fail(error, effect="records wait in the journal")

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._catch_up()
                self._note_gap()
                self._adopt_orphans()
                self._prune()
                self.alarm.clear()
            except Exception as error:  # Whatever it is, the records are safe in the journal and must be tried again.
                self.database_failed(error)
                traceback.clear_frames(error.__traceback__)  # A driver's error is in a cycle, and would keep the batch.
            self.first_round_done.set()
            self._stopping.wait(INTERVAL)
        self._wind_up()

    def _catch_up(self) -> None:
        while not self._stopping.is_set():
            self._store.database.prepare(self._store.currency)
            # In this order: every line accepted before these times is within the target.
            now, wall = time.monotonic(), min(time.time(), self.calls_journaled_until)
            unwritten, target = self._appender.unwritten_lines(), self._appender.written_bytes
            lines, position = self.journal.read(self._position, growing=True)
            drained = self.drained_bytes + sum(map(len, lines))
            complete = drained >= target
            if complete and not lines and not unwritten:
                self.caught_up_at = now
            if lines or self.alarm.raised or now >= self._heartbeat_due:
                self._store.book(self.journal.name, lines, position, wall if complete and not unwritten else None)
                self._heartbeat_due = now + HEARTBEAT_INTERVAL
                if lines:
                    self.alarm.clear()
            moved_on = position.segment > self._position.segment
            self._position, self.drained_bytes = position, drained
            if moved_on:
                self.journal.remove_before(position)
            if complete and unwritten:  # Only now, or a call's provisional line would put it back in flight.
                self._book_unwritten(unwritten)
                self._store.book(self.journal.name, [], position, wall)
            if complete:
                self.caught_up_at = now
            if complete or not lines:
                return

    def _book_unwritten(self, lines: list[bytes]) -> None:
        for start in range(0, len(lines), _UNWRITTEN_PER_TRANSACTION):
            batch = lines[start : start + _UNWRITTEN_PER_TRANSACTION]
            self._store.book_unwritten(self.journal.name, batch)
            self._appender.mark_booked(batch)

    def _note_gap(self) -> None:
        if (gap := self._appender.gap) and gap != self._noted_gap:
            self._store.book(self.journal.name, [], self._position, None)  # so that it has a row
            self._store.note_gap(self.journal.name, *gap)
            self._noted_gap = gap

    def _prune(self) -> None:
        retention = self.retention
        if retention is not None and time.monotonic() >= self._pruning_due:
            self._pruning_due = time.monotonic() + PRUNING_INTERVAL
            if prune(self._store.database, retention, time.time()):
                self._pruning_due = 0.0

    def _adopt_orphans(self) -> None:
        if time.monotonic() < self._adoption_due:
            return
        self._adoption_due = time.monotonic() + ADOPTION_INTERVAL
        failed = set()
        for journal in Journal.all_in(self._data_dir):
            if journal.name == self.journal.name:
                continue
            try:
                with closing(recover_journal(journal, self._store)) as batches:
                    for _ in batches:
                        if self._stopping.is_set():
                            return
                        self._catch_up()
            except (OSError, LedgerError) as error:
                failed.add(journal.name)
                if journal.name not in self._unadoptable:
                    fields = {"journal": journal.name, "cause": cause_of(error)}
                    log.error("ledger cannot adopt a journal", extra={"fields": fields})
        self._unadoptable = failed

    def _wind_up(self) -> None:
        try:
            self._store.database.prepare(self._store.currency)
            # First, since these do not outlive the process.
            self._book_unwritten(self._appender.unwritten_lines())
            self._note_gap()
            for _ in finish_journal(self.journal, self._store):
                pass
            self.drained_bytes = self._appender.written_bytes
            self._store.database.backend.checkpoint()
        except (OSError, SQLAlchemyError, LedgerError) as error:
            fields = {"journal": self.journal.name, "cause": cause_of(error)}
            log.warning("ledger left records in its journal for the next start", extra={"fields": fields})
        finally:
            self.journal.unlock()
