import os

_DIGITS = 20
_AT_ONCE = 256  # Asking the system for each would hand the interpreter's lock to any thread that wants it.

_unused: list[str] = []
os.register_at_fork(after_in_child=_unused.clear)


def new_request_id(wall_time: float) -> str:
    """Ordered by time, so that the ledger's index grows at one end."""
    if not _unused:
        _unused.extend(os.urandom(_AT_ONCE * _DIGITS // 2).hex(" ", _DIGITS // 2).split())
    return f"req_{int(wall_time * 1000):012x}{_unused.pop()}"
