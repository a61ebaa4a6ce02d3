"""Says what long work is doing. Short work stays silent."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

INTERVAL = 2.0


@dataclass(slots=True)
class ReconcileProgress:
    status: str = "Opening the file"


@contextmanager
def showing_progress(show: Callable[[str], None]) -> Iterator[ReconcileProgress]:
    """From a thread, since a workbook's loader and a database's query give no chance to call back."""
    progress, done = ReconcileProgress(), threading.Event()

    def report() -> None:
        while not done.wait(INTERVAL):
            show(f"{progress.status} ...")

    thread = threading.Thread(target=report, name="progress", daemon=True)
    thread.start()
    try:
        yield progress
    finally:
        done.set()
        thread.join(INTERVAL)
