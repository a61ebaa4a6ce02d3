"""The writing end of a worker's journal: the only part of the ledger on the path of a call."""

import os
import threading
import time

from gateway.ledger.alarm import Alarm, log
from gateway.ledger.journal import Journal
from gateway.ledger.rows import started_at_of

SEGMENT_BYTES = 4 * 1024 * 1024
MAX_WAITING_BYTES = 16 * 1024 * 1024
_WRITE_BYTES = 256 * 1024


class Appender:
    def __init__(self, journal: Journal) -> None:
        self.accepted_bytes = 0
        self.dropped_lines = 0
        self.gap: tuple[float, float] | None = None  # when the calls of the dropped lines began, first and last
        self.alarm = Alarm("ledger journal cannot be written", "ledger journal can be written again")
        self._journal = journal
        self._segment = 1
        self._segment_start = 0  # accepted_bytes when the segment was opened
        self._file: int | None = self._open(self._segment)
        self._waiting = bytearray()  # whole lines that the disk refused
        self._written = 0  # how much of the first of them it took
        self._dropping = False
        self._lock = threading.Lock()  # the drain's thread changes segments

    def append(self, line: bytes) -> None:
        """Never raises. Once it returns, the line survives the death of the process, unless the alarm is raised."""
        with self._lock:
            if self._file is None:
                self._drop(line, "the ledger is closed")
            elif not self._waiting:
                self.accepted_bytes += len(line)
                try:
                    written = os.write(self._file, line)
                except OSError:
                    written = 0
                if written < len(line):
                    self._waiting += line
                    self._written = written
                    self._write_waiting()
            elif len(self._waiting) + len(line) <= MAX_WAITING_BYTES:
                self.accepted_bytes += len(line)
                self._waiting += line
            else:
                self._drop(line, "the disk refuses writes and the memory set aside for records is full")

    def unwritten_lines(self) -> list[bytes]:
        with self._lock:
            waiting = bytes(self._waiting)
        return waiting.splitlines(keepends=True)

    def maintain(self) -> None:
        """Retries what the disk refused, and starts a new segment when one is due so that the old one can go."""
        with self._lock:
            self._write_waiting()
            if self._file is None or self._waiting or self.accepted_bytes - self._segment_start < SEGMENT_BYTES:
                return
        try:
            spare = self._open(self._segment + 1)
        except OSError:
            return  # The present segment serves until the next try.
        with self._lock:
            # A line must not be split over two segments.
            changed = not self._waiting
            if changed:
                self._file, spare = spare, self._file
                self._segment += 1
                self._segment_start = self.accepted_bytes
        os.close(spare)
        if not changed:
            self._journal.path_of(self._segment + 1).unlink()

    def close(self) -> None:
        with self._lock:
            if self._file is None:
                return
            self._write_waiting()
            os.close(self._file)
            self._file = None
            if self._waiting:
                for line in bytes(self._waiting).splitlines():
                    self._count_dropped(line)
                self._waiting.clear()
                log.error("ledger closed with records unwritten", extra={"fields": {"dropped": self.dropped_lines}})

    def _open(self, segment: int) -> int:
        return os.open(self._journal.path_of(segment), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)

    def _write_waiting(self) -> None:
        if self._file is None or not self._waiting:
            return
        try:
            while self._waiting:
                self._written += os.write(self._file, self._waiting[self._written : self._written + _WRITE_BYTES])
                whole_lines = self._waiting.rfind(b"\n", 0, self._written) + 1
                del self._waiting[:whole_lines]
                self._written -= whole_lines
        except OSError as error:
            self.alarm.fail(error, folder=str(self._journal.folder), fix="free disk space; records wait in memory")
        else:
            self._dropping = False
            self.alarm.clear(dropped=self.dropped_lines)

    def _count_dropped(self, line: bytes) -> None:
        self.dropped_lines += 1
        began = (started_at_of(line) or time.time() * 1000) / 1000
        first, last = self.gap or (began, began)
        self.gap = min(first, began), max(last, began)

    def _drop(self, line: bytes, cause: str) -> None:
        self._count_dropped(line)
        if not self._dropping:
            self._dropping = True
            log.error("ledger is dropping records", extra={"fields": {"cause": cause}})
