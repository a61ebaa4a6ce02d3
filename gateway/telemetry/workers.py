"""How the workers of one replica see each other's figures: each keeps its own in files that the others read."""

import contextlib
import fcntl
import itertools
import os
import shutil
import time
from pathlib import Path

import msgspec

from gateway.telemetry.catalogue import ALL
from gateway.telemetry.tally import Series

GAUGES = "gauges"
_GAUGES_LAST = 5.0
_ABANDONED_AFTER = 24 * 3600


def new_run() -> str:
    """Names one life of a replica, from its start to its exit."""
    return f"{int(time.time()):x}{os.urandom(2).hex()}"


def folder_of(data_dir: Path, run: str) -> Path:
    return data_dir / "metrics" / run


def encode(series: Series) -> bytes:
    return msgspec.json.encode(series)


def decode(stored: bytes) -> Series:
    return msgspec.json.decode(stored, type=Series)


class Seat:
    """A worker's place in the folder. One that replaces a dead worker takes its seat and counts on from there.

    Every method blocks.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, bytes] = {}
        folder.mkdir(parents=True, exist_ok=True)
        _sweep(folder.parent)
        for number in itertools.count():
            self._number, self._lock = number, (folder / f"{number}.lock").open("wb")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                self._lock.close()

    def inherited(self) -> dict[str, Series]:
        files = ((metric.name, self._folder / f"{self._number}.{metric.name}") for metric in ALL)
        return {name: decode(file.read_bytes()) for name, file in files if file.exists()}

    def write(self, contents: dict[str, bytes]) -> None:
        draft = self._folder / f"{self._number}.draft"
        for name, content in contents.items():
            if name == GAUGES or content != self._written.get(name):
                draft.write_bytes(content)
                draft.replace(self._folder / f"{self._number}.{name}")
                self._written[name] = content

    def read_all(self) -> dict[str, list[bytes]]:
        """Every seat's counters, and the gauges of the other workers that are alive."""
        found: dict[str, list[bytes]] = {}
        for file in (*self._folder.glob("*.gateway_*"), *self._folder.glob(f"*.{GAUGES}")):
            number, _, name = file.name.partition(".")
            if name != GAUGES or (int(number) != self._number and time.time() - file.stat().st_mtime < _GAUGES_LAST):
                found.setdefault(name, []).append(file.read_bytes())
        return found

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self.write({GAUGES: encode({})})
        self._lock.close()


def _sweep(parent: Path) -> None:
    """A replica that is killed leaves its folder. A live one's changes twice a second."""
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(folder)
