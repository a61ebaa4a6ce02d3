"""Shares metrics among the workers of one replica, through files in `metrics/RUN/` of the data folder.

Each worker holds a number by locking `N.lock`. It writes each counter or histogram to `N.METRIC_NAME` and all of its
gauges to `N.gauges`, and whichever worker answers a scrape reads them all.
"""

import contextlib
import fcntl
import itertools
import os
import secrets
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gateway.telemetry.metrics.series import LabelValues, Series, SeriesByMetric
from gateway.wire.json import decoder_for, dump

GAUGES = "gauges"
_GAUGES_TTL = 5.0  # Gauges that are older than this are a dead worker's.
_ABANDONED_AFTER = 24 * 3600
_MEMORY = Path("/dev/shm")
_SPARE, _SPARE_PREFIX = "spare", "gateway-metrics-"

_parse_series = decoder_for(list[tuple[LabelValues, Any]])
_parse_gauges = decoder_for(dict[str, list[tuple[LabelValues, Any]]])


def new_run_id() -> str:
    """Return a new id for a run, which is one life of a replica from its start to its exit."""
    return f"{int(time.time()):x}{os.urandom(2).hex()}"


def metrics_folder(data_dir: Path, run: str) -> Path:
    return data_dir / "metrics" / run


def remove_metrics_folder(folder: Path) -> None:
    """Remove a run's folder, and the spare folder that it links to, which killed workers leave behind."""
    with contextlib.suppress(OSError):
        if (spare := (folder / _SPARE).readlink()).name.startswith(_SPARE_PREFIX):
            shutil.rmtree(spare)
    shutil.rmtree(folder, ignore_errors=True)


def encode(series: Series) -> bytes:
    return dump(list(series.items()))


def decode(content: bytes) -> Series:
    return dict(_parse_series(content))


def encode_gauges(gauges: SeriesByMetric) -> bytes:
    return dump({metric.name: list(series.items()) for metric, series in gauges.items()})


def decode_gauges(content: bytes) -> dict[str, Series]:
    return {name: dict(pairs) for name, pairs in _parse_gauges(content).items()}


class WorkerFiles:
    """One worker's files. Every method blocks.

    A worker that replaces a dead one gets its number, and counts on from its figures. If the disk is full, which is
    when metrics are needed most, the worker moves its files for good to a spare folder in shared memory.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[str, bytes] = {}
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(folder.parent)
        self._spare = _choose_spare(folder)
        for number in itertools.count():
            self._number, self._lock = number, (folder / f"{number}.lock").open("wb")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._lock.close()
        self._uses_spare = any(self._spare.glob(f"{self._number}.*"))

    def read_own(self) -> dict[str, Series]:
        """Return the series that the previous holder of this number left, by metric name."""
        files = self._files(f"{self._number}.gateway_*")
        return {file.name.partition(".")[2]: decode(file.read_bytes()) for file in files}

    def write(self, contents: dict[str, bytes]) -> None:
        """Replace the files whose content has changed. `contents` is keyed by metric name or `GAUGES`."""
        if not self._uses_spare:
            with contextlib.suppress(OSError):
                return self._write_to(self._folder, contents)
        self._spare.mkdir(mode=0o700, exist_ok=True)
        self._uses_spare = True
        self._write_to(self._spare, contents)
        with contextlib.suppress(OSError):
            os.utime(self._folder)  # Otherwise another replica would remove it as abandoned.
        return None

    def read_all(self) -> dict[str, list[bytes]]:
        """Return the contents of all workers' counter files, and of the other live workers' gauge files."""
        found: dict[str, list[bytes]] = {}
        for file in (*self._files("*.gateway_*"), *self._files(f"*.{GAUGES}")):
            number, _, name = file.name.partition(".")
            if name != GAUGES or (int(number) != self._number and time.time() - file.stat().st_mtime < _GAUGES_TTL):
                found.setdefault(name, []).append(file.read_bytes())
        return found

    def close(self) -> None:
        """Withdraw the gauges and release the number. The last worker to close removes the spare folder."""
        with contextlib.suppress(OSError):
            self.write({GAUGES: encode_gauges({})})
        self._lock.close()
        if self._spare.exists() and not any(map(_is_locked, self._folder.glob("*.lock"))):
            shutil.rmtree(self._spare, ignore_errors=True)

    def _files(self, pattern: str) -> Iterable[Path]:
        """Return the matching files of both folders. Of two with one name, the spare folder's is the newer."""
        return {file.name: file for folder in (self._folder, self._spare) for file in folder.glob(pattern)}.values()

    def _write_to(self, folder: Path, contents: dict[str, bytes]) -> None:
        temporary = folder / f"{self._number}.temporary"
        for name, content in contents.items():
            if name == GAUGES or content != self._written.get(name):
                temporary.write_bytes(content)
                temporary.replace(folder / f"{self._number}.{name}")
                self._written[name] = content


def _choose_spare(folder: Path) -> Path:
    """Return the path of the spare folder, which all workers agree on through a link in `folder`.

    The spare folder is made only when it is needed. Its name is random, since other users can write in its parent.
    """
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


def _remove_abandoned(parent: Path) -> None:
    """Remove the folders that killed replicas left. A live replica's folder changes twice a second."""
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                remove_metrics_folder(folder)
