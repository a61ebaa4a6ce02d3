"""Loopback ports that tests running at the same time cannot take from each other."""

import socket
import sys
from collections import deque

_MOST_HELD = 200
_held = deque()


def free_port():
    """It refuses connections until a server listens on it, and stays reserved while that server restarts.

    Linux gives a bound port to nobody who asks for any free one, yet lets a server with SO_REUSEADDR name it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _held.append(holder)
    if len(_held) > _MOST_HELD or sys.platform != "linux":
        _held.popleft().close()
    return port
