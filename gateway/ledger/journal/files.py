"""The journal's files on disk. Each worker process has one folder, with a lock file and numbered segments.

A segment's name ends in its format's version. In version 1 a line is a kind, a request id and a record's JSON, with
tabs between them. Whoever holds the lock owns the journal, and the system frees the lock when its holder dies.

The folder also has a reserve file, preallocated with zeros. When the disk is full it becomes the next segment and is
overwritten from its start. So a segment may end in zeros, which readers ignore.
"""

import fcntl
import os
import re
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from gateway.ledger.db.schema import MAX_LABEL_LENGTH
from gateway.ledger.errors import LedgerError

BEGIN = b"B"  # marks a provisional record, which is booked as lost unless a later line replaces it
FINISH = b"F"  # marks a call's final record

FOLDER_NAME = "journals"
_VERSION = 1
_SEGMENT_NAME = re.compile(r"(\d+)\.v(\d+)")
_LINE_START = re.compile(rb"([%b%b])\t([^\t\0]{0,%d})\t" % (BEGIN, FINISH, MAX_LABEL_LENGTH)).match
BATCH_BYTES = 2**20


class JournalPosition(NamedTuple):
    segment: int = 1
    offset: int = 0


def encode_line(kind: bytes, request_id: str, record: bytes) -> bytes:
    return b"%b\t%b\t%b\n" % (kind, request_id.encode(errors="replace"), record)


def decode_line(line: bytes) -> tuple[bytes, str, bytes]:
    """Return a line's kind, request id and record. Raise ValueError for a line that is damaged or incomplete."""
    if not line.endswith(b"\n"):
        raise ValueError("the line was cut short")
    if not (start := _LINE_START(line)):
        raise ValueError("not a journal line")
    return start[1], start[2].decode(), line[start.end() : -1]


def opened_at(name: str) -> int | None:
    """Return the time in a journal's name, in milliseconds since the epoch, or None if it has none."""
    try:
        return int(datetime.fromisoformat(name.partition("Z_")[0] + "Z").timestamp()) * 1000
    except ValueError:
        return None


class Journal:
    """One journal's folder, which may be this worker's, another running worker's or a dead one's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.reserve_path = folder / "reserve"
        self._lock: int | None = None
        self._writer_lock: int | None = None

    @classmethod
    def new_in(cls, data_dir: Path) -> Self:
        """Name a journal for this process. It is not on disk until `create`."""
        host = re.sub(r"[^\w.-]", "_", socket.gethostname())[:64]
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}_{host}_{os.getpid()}_{secrets.token_hex(4)}"
        return cls(data_dir / FOLDER_NAME / name)

    @classmethod
    def all_in(cls, data_dir: Path) -> list[Self]:
        folders = sorted((data_dir / FOLDER_NAME).glob("[0-9]*"))
        return [cls(folder) for folder in folders if folder.is_dir()]

    def create(self) -> None:
        """Make the folder and take its locks, unless that has been done. After an OSError it can be tried again."""
        if self._writer_lock is not None:
            return
        self.folder.parent.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        # The folder stays hidden until it is locked, or another worker could take it for a dead worker's.
        hidden = Journal(self.folder.with_name(f".{self.name}"))
        hidden.folder.mkdir(parents=True, exist_ok=True)
        try:
            hidden.try_lock()
            # A second lock, on the folder, distinguishes the writer from a process that is recovering the journal.
            hidden._writer_lock = os.open(hidden.folder, os.O_RDONLY)
            fcntl.flock(hidden._writer_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            hidden.folder.rename(self.folder)
        except OSError:
            hidden.unlock()
            hidden.remove()
            raise
        self._lock, self._writer_lock = hidden._lock, hidden._writer_lock

    def sync_folder(self) -> None:
        """Make the names of the journal and its segments survive a power cut."""
        for folder in (self.folder, self.folder.parent):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def try_lock(self) -> bool:
        """Take the lock, or return False if its worker or a recovering process has it, or the journal is gone."""
        try:
            lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(lock)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._lock = lock
        return True

    def unlock(self) -> None:
        for lock in (self._writer_lock, self._lock):
            if lock is not None:
                os.close(lock)
        self._lock = self._writer_lock = None

    def has_writer(self) -> bool:
        """Return whether the journal's worker is still running."""
        try:
            folder = os.open(self.folder, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(folder)
        return False

    def path_of(self, segment: int) -> Path:
        return self.folder / f"{segment:08d}.v{_VERSION}"

    def segments(self) -> list[int]:
        """Return the segments' numbers in order. Raise LedgerError if a newer release wrote any of them."""
        try:
            found = [match for path in self.folder.iterdir() if (match := _SEGMENT_NAME.fullmatch(path.name))]
        except FileNotFoundError:
            return []
        if any(int(match[2]) != _VERSION for match in found):
            raise LedgerError(f"The journal {self.folder} was written by a newer release. Upgrade the gateway.")
        return sorted(int(match[1]) for match in found)

    def end(self) -> JournalPosition:
        """Return the position after the last write."""
        for segment in reversed(self.segments()):
            with suppress(FileNotFoundError):
                if size := _written_size(self.path_of(segment)):
                    return JournalPosition(segment, size)
        return JournalPosition()

    def read(self, start: JournalPosition, *, growing: bool) -> tuple[list[bytes], JournalPosition]:
        """Return the next batch of lines, which is empty at the end, and the position after it.

        `growing` says that the writer is still running, so that a partial last line may yet be completed.
        """
        segments = [segment for segment in self.segments() if segment >= start.segment]
        for segment in segments:
            if segment > start.segment:
                start = JournalPosition(segment, 0)
            with self.path_of(segment).open("rb", buffering=BATCH_BYTES) as file:
                file.seek(start.offset)
                lines = file.readlines(BATCH_BYTES)
            if growing and segment == segments[-1]:
                # A partial line here is a write in progress. Anywhere else it is torn, and is returned as it is.
                unfinished = (index for index, line in enumerate(lines) if not line.endswith(b"\n") or b"\0" in line)
                del lines[next(unfinished, len(lines)) :]
            elif lines and (last := lines.pop().rstrip(b"\0")):
                lines.append(last)
            if lines:
                return lines, JournalPosition(segment, start.offset + sum(map(len, lines)))
        return [], start

    def remove_before(self, position: JournalPosition) -> None:
        for segment in self.segments():
            if segment < position.segment:
                self.path_of(segment).unlink()

    def remove_reserve(self) -> None:
        self.reserve_path.unlink(missing_ok=True)

    def remove(self) -> None:
        self.remove_reserve()
        for segment in self.segments():
            self.path_of(segment).unlink()
        (self.folder / "lock").unlink(missing_ok=True)
        # Another recovering process may have just made a new lock file. It will then remove the folder.
        with suppress(OSError):
            self.folder.rmdir()


def _written_size(path: Path) -> int:
    """Return a segment's size without the zeros that a reserve ends in."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        while size:
            start = file.seek(max(0, size - BATCH_BYTES))
            if written := len(file.read(size - start).rstrip(b"\0")):
                return start + written
            size = start
    return 0
