"""Gives freed memory back to the system. Left alone, glibc keeps what each thread needed at its busiest moment."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.config.loader import collector_paused


def tune_interpreter() -> None:
    """The sooner it is called, the more of the start it shortens too."""
    # Calls free their objects without the collector, whose default would walk those in flight every few calls.
    gc.set_threshold(30_000, 10, 10)
    # The event loop gives up the lock at every system call, and waits this long to get it back from a busy thread.
    sys.setswitchinterval(0.001)
    # httpx imports its own command line, with Rich and Pygments, unless that fails. None makes it fail.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@contextmanager
def loading_permanent_objects() -> Iterator[None]:
    """For modules and a first policy, in which the collector would find nothing, now or later."""
    with collector_paused():
        yield
        gc.freeze()


TRIM_EVERY = 5.0
_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)  # Only glibc has it.


def share_one_heap() -> None:
    """Before any thread starts. Threads take turns under the interpreter's lock, so heaps of their own gain nothing."""
    if _libc and _trim:
        _libc.mallopt(_M_ARENA_MAX, 1)


async def keep_trimming() -> None:
    while _trim:
        await asyncio.sleep(TRIM_EVERY)
        await asyncio.to_thread(_trim, 0)
