"""An HTTP request as the pipeline sees it."""

import asyncio

from starlette.types import Message, Receive, Scope, Send

from gateway.model.errors import invalid
from gateway.pipeline.caller import CallerLeft
from gateway.server.encodings import decode, too_large

UPLOAD_PAUSE = 30.0
UPLOAD_TIME = 300.0


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    headers = dict(scope["headers"])
    if len(headers) < len(scope["headers"]):
        headers = {}
        for name, value in scope["headers"]:
            headers[name] = headers[name] + b"," + value if name in headers else value
    return headers


class HttpCaller:
    __slots__ = ("_receive", "_send", "headers")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers = headers_of(scope)
        self._receive = receive
        self._send = send

    async def read_body(self, limit: int) -> bytes:
        declared = self.headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > limit:
            raise too_large(limit)
        try:
            raw = await self._read(limit)
        except TimeoutError:
            raise invalid(
                f"The body came too slowly. Send all of it within {UPLOAD_TIME:g} s, with no pause of "
                f"{UPLOAD_PAUSE:g} s, and check that Content-Length is right."
            ) from None
        encoding = self.headers.get(b"content-encoding")
        return await asyncio.to_thread(decode, raw, encoding, limit) if encoding else raw

    async def _read(self, limit: int) -> bytes:
        now = asyncio.get_running_loop().time
        last_moment = now() + UPLOAD_TIME
        body = bytearray()
        async with asyncio.timeout(UPLOAD_PAUSE) as pause:
            while True:
                message: Message = await self._receive()
                if message["type"] == "http.disconnect":
                    raise CallerLeft
                piece: bytes = message.get("body", b"")
                if len(body) + len(piece) > limit:
                    raise too_large(limit)
                if not message.get("more_body"):
                    return b"".join((body, piece)) if body else piece
                body += piece
                pause.reschedule(min(now() + UPLOAD_PAUSE, last_moment))

    async def left(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
