"""One connection, which carries one request at a time, and the response that is being read from it."""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools
import httpx

from gateway.upstream.network import Exchange

MAX_HEAD_BYTES = 256 * 1024  # and of whatever else is not body, such as trailers
_READ_AHEAD = 256 * 1024
# The end of an HTTP body can trail its last event. Waiting for it, off the call's path, saves the connection.
_LINGER = 0.25


class Incoming:
    __slots__ = ("_waiter", "connection", "exchange", "headers", "is_whole", "pieces", "size", "status")

    def __init__(self, connection: "Connection", exchange: Exchange) -> None:
        self.status = 0  # until the head has come
        self.headers: dict[str, str] = {}
        self.connection: Connection | None = connection  # until no more will come
        self.exchange = exchange
        self.pieces: list[bytes] = []
        self.size = 0
        self.is_whole = False
        self._waiter: asyncio.Future[None] | None = None

    async def wait_for_head(self) -> None:
        try:
            while not self.status:
                await self._news()
        except BaseException:
            await self.aclose()
            raise

    async def read(self) -> bytes:
        while not self.pieces:
            if self.is_whole:
                return b""
            await self._news()
        if self.size > _READ_AHEAD and self.connection:
            self.connection.transport.resume_reading()
        data, self.pieces, self.size = b"".join(self.pieces), [], 0
        return data

    async def aclose(self) -> None:
        if self.connection and self.exchange.finished:
            self.connection.loop.call_later(_LINGER, self._hang_up)
        elif self.connection:
            self._hang_up()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _news(self) -> asyncio.Future[None]:
        if self.connection is None:
            raise httpx.ReadError("the connection broke")
        self._waiter = self.connection.loop.create_future()
        return self._waiter

    def _hang_up(self) -> None:
        if self.connection:
            self.connection.abort()


class Connection(asyncio.Protocol):
    """The `on_` methods are the parser's."""

    transport: asyncio.Transport
    when_idle: Callable[["Connection"], None] | None = None
    when_lost: Callable[["Connection"], None] | None = None

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpResponseParser(self)
        # Slips that some servers make. None moves the end of a response, which is what would be dangerous.
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        self._response: Incoming | None = None
        self._headers: dict[str, str] = {}
        self._overhead = 0  # bytes since the request or the last piece of body
        self._is_reusable = False

    def send(self, head: bytes, body: bytes, exchange: Exchange) -> Incoming:
        self._response = response = Incoming(self, exchange)
        self._overhead = 0
        self.transport.writelines((head, body))
        return response

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if (response := self._response) and response.status and not error:
            is_chunked = "chunked" in response.headers.get("transfer-encoding", "").lower()
            response.is_whole = not is_chunked and "content-length" not in response.headers
        self._end()
        self._parser = None  # which points back here, and would leave both to the collector
        if self.when_lost:
            self.when_lost(self)

    def data_received(self, data: bytes) -> None:
        if (response := self._response) is None:
            return self.abort()  # Nobody asked, and it would pass for the next request's answer.
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.abort()
        if not response.is_whole:
            response.wake()
            if self._overhead > MAX_HEAD_BYTES:
                self.abort()
            elif response.size > _READ_AHEAD:
                self.transport.pause_reading()
        # A server may answer before it has read the request, and would take the rest for another.
        elif self._is_reusable and self.when_idle and not self.transport.get_write_buffer_size():
            if response.size > _READ_AHEAD:
                self.transport.resume_reading()
            self.when_idle(self)
        else:
            self.abort()
        return None

    def on_message_begin(self) -> None:
        if self._response is None:
            raise ValueError("a second answer to one request")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) >= 200:  # The others only say that more is to come.
            self._response.status, self._response.headers, self._headers = status, self._headers, {}
            self._overhead = 0

    def on_body(self, piece: bytes) -> None:
        assert self._response
        self._response.pieces.append(piece)
        self._response.size += len(piece)
        self._overhead = 0

    def on_message_complete(self) -> None:
        assert self._response
        if self._response.status:
            self._response.is_whole, self._is_reusable = True, self._parser.should_keep_alive()
            self._end()

    def _end(self) -> None:
        if response := self._response:
            self._response = response.connection = None
            response.wake()
