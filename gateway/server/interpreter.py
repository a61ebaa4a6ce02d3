import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.config.collector import collector_paused


def tune_interpreter() -> None:
    """The sooner it is called, the more of the start it shortens too."""
    # Calls free their objects without the collector, whose default would walk those in flight every few calls.
    gc.set_threshold(30_000, 10, 10)
    # The event loop gives up the lock at every system call, and waits this long to get it back from a busy thread.
    sys.setswitchinterval(0.001)
    # httpx imports its own command line, with Rich and Pygments, unless that fails. None makes it fail.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For modules and a first policy, in which the collector would find nothing, now or later."""
    with collector_paused():
        yield
        gc.freeze()
