"""An HTTP request as the pipeline sees it.

It works on uvicorn's own request cycle where ASGI would cost a task, a timer or a second write for every call.
"""

import asyncio
import re
from collections.abc import Callable, Mapping

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from gateway.model.errors import invalid
from gateway.pipeline.downstream import ClientDisconnected
from gateway.server.encodings import decode, too_large
from gateway.server.process.connection import GuardedConnection

UPLOAD_PAUSE = 30.0
UPLOAD_TIME = 300.0

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    headers = dict(scope["headers"])
    if len(headers) < len(scope["headers"]):
        headers = {}
        for name, value in scope["headers"]:
            headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


class AsgiDownstream:
    __slots__ = ("_connection", "_cycle", "headers")

    def __init__(self, scope: Scope) -> None:
        self.headers = headers_of(scope)
        self._connection: GuardedConnection = scope["connection"]
        self._cycle: RequestResponseCycle = self._connection.serving

    async def read_body(self, limit: int, on_growth: Callable[[int], None] | None = None) -> bytes:
        declared, cycle = self.headers.get(b"content-length", b"").lstrip(b"0"), self._cycle
        if (declared.isdigit() and int(declared) > limit) or len(cycle.body) > limit:
            raise too_large(limit)
        if cycle.more_body:
            raw = await self._wait_for_body(limit, on_growth)
        else:
            raw, cycle.body = bytes(cycle.body), bytearray()
        encoding = self.headers.get(b"content-encoding")
        return await asyncio.to_thread(decode, raw, encoding, limit) if encoding else raw

    def when_left(self, callback: Callable[[], None] | None) -> None:
        if callback:
            if self._cycle.transport.is_closing():
                self._cycle.disconnected = True
                raise ClientDisconnected
            self._cycle.flow.resume_reading()  # A socket that is not being read does not show that it has closed.
        self._connection.on_lost = callback

    async def respond(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        cycle = self._cycle
        if cycle.flow.write_paused:
            await cycle.flow.drain()
        head = self._head(status, headers, b"content-length: %d" % len(body))
        self._send(head if cycle.scope["method"] == "HEAD" else head + body)
        self._complete()

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        self._send(self._head(status, headers, b"transfer-encoding: chunked" if self._is_chunked() else b""))

    def write_at_once(self, data: bytes) -> bool:
        if self._cycle.flow.write_paused:
            return False
        self._send(self._framed(data))
        return True

    async def write(self, data: bytes, *, last: bool = False) -> None:
        cycle = self._cycle
        if cycle.flow.write_paused:
            await cycle.flow.drain()
        self._send(self._framed(data) + (b"0\r\n\r\n" if last and cycle.chunked_encoding else b""))
        if last:
            self._complete()

    def _framed(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if data and self._cycle.chunked_encoding else data

    async def _wait_for_body(self, limit: int, on_growth: Callable[[int], None] | None) -> bytes:
        now = asyncio.get_running_loop().time
        last_moment, pieces, size = now() + UPLOAD_TIME, [], 0
        try:
            async with asyncio.timeout(UPLOAD_PAUSE) as pause:
                while (message := await self._cycle.receive())["type"] == "http.request":
                    pieces.append(message["body"])
                    if (size := size + len(pieces[-1])) > limit:
                        raise too_large(limit)
                    if not message["more_body"]:
                        return b"".join(pieces)
                    if on_growth:
                        on_growth(size)
                    pause.reschedule(min(now() + UPLOAD_PAUSE, last_moment))
        except TimeoutError:
            raise invalid(
                f"The body came too slowly. Send all of it within {UPLOAD_TIME:g} s, with no pause of "
                f"{UPLOAD_PAUSE:g} s, and check that Content-Length is right."
            ) from None
        raise ClientDisconnected

    def _is_chunked(self) -> bool:
        """HTTP/1.0, which is what nginx speaks unless told, ends a stream by closing the connection."""
        self._cycle.chunked_encoding = self._cycle.scope["http_version"] != "1.0"
        return self._cycle.chunked_encoding

    def _head(self, status: int, headers: Mapping[str, str], framing: bytes) -> bytes:
        cycle = self._cycle
        cycle.response_started, cycle.waiting_for_100_continue = True, False
        if _CONTROL.search("".join(headers.values())):
            headers = {name: _CONTROL.sub(" ", text) for name, text in headers.items()}
        if "connection" in headers or not cycle.keep_alive:
            cycle.keep_alive, headers = False, {**headers, "connection": "close"}
        lines = [b"%b: %b" % header for header in cycle.default_headers]
        lines.append("\r\n".join(map(": ".join, headers.items())).encode("ascii", "backslashreplace"))
        return b"%b%b\r\n\r\n" % (STATUS_LINE[status], b"\r\n".join(filter(None, (*lines, framing))))

    def _send(self, data: bytes) -> None:
        if not self._cycle.transport.is_closing():
            self._cycle.transport.write(data)

    def _complete(self) -> None:
        cycle = self._cycle
        cycle.response_complete = True
        if not cycle.keep_alive:
            cycle.transport.close()
        cycle.on_response()
