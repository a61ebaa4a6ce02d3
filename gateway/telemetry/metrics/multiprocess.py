"""How the workers of one replica see each other's figures: each keeps its own in files that the others read."""

import contextlib
import fcntl
import itertools
import os
import secrets
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gateway.telemetry.metrics.series import Series

GAUGES = "gauges"
_GAUGES_LAST = 5.0
_ABANDONED_AFTER = 24 * 3600
_MEMORY = Path("/dev/shm")
_SPARE, _SPARE_PREFIX = "spare", "gateway-metrics-"


def new_run_id() -> str:
    """Names one life of a replica, from its start to its exit."""
    return f"{int(time.time()):x}{os.urandom(2).hex()}"


def metrics_folder(data_dir: Path, run: str) -> Path:
    return data_dir / "metrics" / run


def remove_metrics_folder(folder: Path) -> None:
    """With its spare, which killed workers leave, and which only the link in this folder names."""
    with contextlib.suppress(OSError):
        if (spare := (folder / _SPARE).readlink()).name.startswith(_SPARE_PREFIX):
            shutil.rmtree(spare)
    shutil.rmtree(folder, ignore_errors=True)


def encode(series: Series) -> bytes:
    return msgspec.json.encode(series)


def decode(stored: bytes) -> Series:
    return msgspec.json.decode(stored, type=Series)


class WorkerFiles:
    """A worker's place in the folder. One that replaces a dead worker takes its seat and counts on from there.

    When the disk is full, which is when metrics are needed, a seat moves for good to a spare folder in memory.
    Every method blocks.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, bytes] = {}
        folder.mkdir(parents=True, exist_ok=True)
        _sweep(folder.parent)
        self._spare = _agree_on_spare(folder)
        for number in itertools.count():
            self._number, self._lock = number, (folder / f"{number}.lock").open("wb")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._lock.close()
        self._has_moved = any(self._spare.glob(f"{self._number}.*"))

    def inherited(self) -> dict[str, Series]:
        files = self._files(f"{self._number}.gateway_*")
        return {file.name.partition(".")[2]: decode(file.read_bytes()) for file in files}

    def write(self, contents: dict[str, bytes]) -> None:
        if not self._has_moved:
            with contextlib.suppress(OSError):
                return self._write_to(self._folder, contents)
        self._spare.mkdir(mode=0o700, exist_ok=True)
        self._has_moved = True
        self._write_to(self._spare, contents)
        with contextlib.suppress(OSError):
            os.utime(self._folder)  # or it would look abandoned
        return None

    def read_all(self) -> dict[str, list[bytes]]:
        """Every seat's counters, and the gauges of the other workers that are alive."""
        found: dict[str, list[bytes]] = {}
        for file in (*self._files("*.gateway_*"), *self._files(f"*.{GAUGES}")):
            number, _, name = file.name.partition(".")
            if name != GAUGES or (int(number) != self._number and time.time() - file.stat().st_mtime < _GAUGES_LAST):
                found.setdefault(name, []).append(file.read_bytes())
        return found

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self.write({GAUGES: encode({})})
        self._lock.close()
        if self._spare.exists() and not any(map(_is_locked, self._folder.glob("*.lock"))):
            shutil.rmtree(self._spare, ignore_errors=True)

    def _files(self, pattern: str) -> Iterable[Path]:
        """Of two with one name, the spare folder's is the newer."""
        return {file.name: file for folder in (self._folder, self._spare) for file in folder.glob(pattern)}.values()

    def _write_to(self, folder: Path, contents: dict[str, bytes]) -> None:
        draft = folder / f"{self._number}.draft"
        for name, content in contents.items():
            if name == GAUGES or content != self._written.get(name):
                draft.write_bytes(content)
                draft.replace(folder / f"{self._number}.{name}")
                self._written[name] = content


def _agree_on_spare(folder: Path) -> Path:
    """It is made only when needed. Until then its name is a secret, since others can write beside it."""
    parent = _MEMORY if os.access(_MEMORY, os.W_OK) else Path(os.environ.get("TMPDIR", "/tmp"))
    with contextlib.suppress(FileExistsError):
        (folder / _SPARE).symlink_to(parent / f"{_SPARE_PREFIX}{secrets.token_hex(8)}")
    return (folder / _SPARE).readlink()


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def _sweep(parent: Path) -> None:
    """A replica that is killed leaves its folder. A live one's changes twice a second."""
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                remove_metrics_folder(folder)
