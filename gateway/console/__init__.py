"""The operators' web pages, rendered on the server with Jinja.

Start reading at `app.py`, which lists the routes. Each route's handler is in `pages/` and takes a `PageContext`.
This file imports none of that: the console is loaded at its first request, so that workers and report processes start
quickly.
"""

import asyncio
from typing import TYPE_CHECKING

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

if TYPE_CHECKING:
    from gateway.pipeline.runtime import Runtime


def console_routes() -> list[Route]:
    """Return the routes under /console, for an app that has the `Runtime` in `app.state.runtime`."""
    console = _LazyConsole()
    return [Route("/console", console), Route("/console/{console_path:path}", console)]


class _LazyConsole:
    """An ASGI app that builds the console at the first request of each lifespan."""

    def __init__(self) -> None:
        self._runtime: Runtime | None = None
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        runtime = scope["app"].state.runtime
        if self._app is None or self._runtime is not runtime:
            self._runtime, self._app = runtime, await asyncio.to_thread(_load_console, runtime)
        await self._app(scope, receive, send)


def _load_console(runtime: "Runtime") -> ASGIApp:
    from gateway.console.app import create_console

    return create_console(runtime)
