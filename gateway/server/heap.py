"""Gives freed memory back to the system. Left alone, glibc keeps what each thread needed at its busiest moment."""

import asyncio
import ctypes
import sys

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
