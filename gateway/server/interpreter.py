import gc
import sys


def tune_interpreter() -> None:
    """For a process that serves calls. The sooner it is called, the more of the start it shortens too."""
    # Calls free their objects without the collector, whose default would walk those in flight every few calls.
    gc.set_threshold(30_000, 10, 10)
    # The event loop gives up the lock at every system call, and waits this long to get it back from a busy thread.
    sys.setswitchinterval(0.001)
