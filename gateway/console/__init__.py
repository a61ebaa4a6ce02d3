"""The operators' web pages. Nothing else of this package is imported until someone asks for one."""

import asyncio
from typing import TYPE_CHECKING

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

if TYPE_CHECKING:  # An analyst's process imports this file too, and must start quickly.
    from gateway.pipeline.runtime import Runtime


def console_routes(runtime: "Runtime") -> list[Route]:
    door = _LazyConsole(runtime)
    return [Route("/console", door), Route("/console/{rest:path}", door)]


class _LazyConsole:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._app: ASGIApp | None = None
        self._opening = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._opening:
            self._app = self._app or await asyncio.to_thread(self._open)
        await self._app(scope, receive, send)

    def _open(self) -> ASGIApp:
        from gateway.console.app import create_console

        return create_console(self._runtime)
