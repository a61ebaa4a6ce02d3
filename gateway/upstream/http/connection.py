"""One connection, which carries one request at a time."""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools

from gateway.upstream.http.incoming import Incoming
from gateway.upstream.network import Exchange

MAX_HEAD_BYTES = 256 * 1024  # and of whatever else is not body, such as trailers
# TLS encrypts all that it is given at once, on the event loop. Yet a step must fill the socket: while the loop waits
# for room it sees an early refusal, which a write that meets the server's reset would lose.
_WRITE_STEP = 4 * 2**20
_SURELY_SENT = 256 * 1024


class Connection(asyncio.Protocol):
    """The `on_` methods are the parser's."""

    transport: asyncio.Transport
    when_idle: Callable[["Connection"], None] | None = None
    when_lost: Callable[["Connection"], None] | None = None

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._parser: Any = httptools.HttpResponseParser(self)
        # Slips that some servers make. Two lengths for one response, which would be dangerous, stay an error.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._response: Incoming | None = None
        self._headers: dict[str, str] = {}
        self._overhead = 0  # bytes since the request or the last piece of body
        self._is_reusable = False
        self._body_bytes = 0
        self._unsent: memoryview | None = None  # of a large request
        self._is_full = False

    def send(self, head: bytes, body: bytes, exchange: Exchange) -> Incoming:
        self._response = response = Incoming(self, exchange)
        self._overhead, self._body_bytes = 0, len(body)
        if 0 < len(body) <= _WRITE_STEP:
            self.transport.writelines((head, body))
        else:
            self.transport.write(head)
            self._unsent = memoryview(body) if body else None
            self._write_some()
        return response

    def abort(self) -> None:
        self._end()
        self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        if hasattr(transport, "set_read_buffer_limits"):
            # While reading is paused TLS reads on, and uvloop's drops what it holds once it meets the end of the line.
            transport.set_read_buffer_limits(high=1, low=0)

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self.loop.call_soon(self._write_some)

    def connection_lost(self, error: Exception | None) -> None:
        if (response := self._response) and response.status and not error:
            is_chunked = "chunked" in response.headers.get("transfer-encoding", "").lower()
            response.is_whole = not is_chunked and "content-length" not in response.headers
        self._end()
        self._parser = None  # which points back here, and would leave both to the collector
        self._unsent = None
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
        if self._overhead > MAX_HEAD_BYTES:
            return self.abort()
        if not response.is_whole:
            return response.on_progress(len(data))
        # A server may answer before it has read the request, and would take the rest for another.
        # TLS does not tell how much it has still to send, so every refusal of a large request counts as early.
        is_early = self._unsent or (response.status >= 300 and self._body_bytes > _SURELY_SENT)
        if self._is_reusable and self.when_idle and not (is_early or self.transport.get_write_buffer_size()):
            return self.when_idle(self)
        return self.abort()

    def on_message_begin(self) -> None:
        if self._response is None:
            raise ValueError("a second answer to one request")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").rstrip().lower()] = value.decode("latin-1").rstrip()

    def on_headers_complete(self) -> None:
        assert self._response
        if (status := self._parser.get_status_code()) >= 200:  # The others only say that more is to come.
            self._response.status, self._response.headers, self._headers = status, self._headers, {}
            self._overhead = 0

    def on_body(self, piece: bytes) -> None:
        assert self._response
        if not self._response.status:
            raise ValueError("a body before the answer")
        self._response.pieces.append(piece)
        self._overhead = 0

    def on_message_complete(self) -> None:
        assert self._response
        if self._response.status:
            self._response.is_whole, self._is_reusable = True, self._parser.should_keep_alive()
            self._end()

    def _write_some(self) -> None:
        if (unsent := self._unsent) and not (self._is_full or self.transport.is_closing()):
            self._unsent = unsent[_WRITE_STEP:] or None
            self.transport.write(unsent[:_WRITE_STEP])
            if not self._is_full:
                self.loop.call_soon(self._write_some)

    def _end(self) -> None:
        if response := self._response:
            self._response = None
            response.on_end()
