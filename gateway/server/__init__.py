"""The gateway as an ASGI application.

Start reading at `app.py`, which builds it. `proxy.py` has the routes of model calls, `admin/` has the operators' API,
and `process/` runs the app on uvicorn for `gateway serve`.
"""

import importlib
from typing import Any

__all__ = ["create_app"]


def __getattr__(name: str) -> Any:
    """Import the app only on demand, since the command line and the supervisor use this package without it."""
    if name in __all__:
        return getattr(importlib.import_module("gateway.server.app"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
