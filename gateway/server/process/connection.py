"""The limits on a connection that uvicorn lacks: a head's size and time, waiting requests, a reader who stalls."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from gateway.model.errors import CallError, invalid
from gateway.pipeline.reply import error_headers
from gateway.wire.errors import openai_error
from gateway.wire.json import dump

MAX_HEAD_BYTES = 64 * 1024
HEAD_TIME = 30.0
STALLED_READER = 120.0
MAX_WAITING = 32  # pipelined requests


class _OverLimit(Exception):
    """Stops the parser."""


class GuardedConnection(HttpToolsProtocol):
    serving: RequestResponseCycle  # `cycle` is the newest request, which may be waiting behind this one
    on_lost: Callable[[], None] | None = None
    _head_timer: asyncio.TimerHandle | None = None
    _stall_timer: asyncio.TimerHandle | None = None
    _in_body = False
    _is_ending = False  # what was asked so far is answered, and the rest ignored
    _closes_after_body = False
    _head_bytes = 0  # as parsed
    _unparsed_bytes = 0  # since the last whole head or piece of body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_timer = self.loop.call_later(HEAD_TIME, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_head_timer()
        self.resume_writing()
        super().connection_lost(exc)
        if self.cycle and not self.serving.response_complete:
            self.serving.disconnected = True
        if self.on_lost:
            self.on_lost()

    def data_received(self, data: bytes) -> None:
        if self._is_ending:
            return
        self._unparsed_bytes += len(data)
        self._unset_keepalive_if_required()
        self._feed(data)
        if self._is_ending or self.transport.is_closing():
            return
        if self._unparsed_bytes > MAX_HEAD_BYTES:
            self._refuse_head()
        elif self._head_timer is None and (self.cycle is None or self.cycle.response_complete):
            # Half a head, or the rest of a body that was already refused. Either has stopped the keep-alive timer.
            self._head_timer = self.loop.call_later(HEAD_TIME, self.transport.close)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # A trailer must not pass for a header.
            self.headers.append((name := name.lower(), value := value.rstrip(b" \t")))
            if name == b"expect":
                self.expect_100_continue = value.lower() == b"100-continue"

    def on_headers_complete(self) -> None:
        self._cancel_head_timer()
        self._head_bytes = len(self.url) + 4 * len(self.headers) + sum(map(len, chain.from_iterable(self.headers)))
        if self._head_bytes > MAX_HEAD_BYTES or len(self.pipeline) >= MAX_WAITING:
            raise _OverLimit
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if not self.cycle.keep_alive:
                # Closing on a body that is still coming resets the connection, and its sender never reads the refusal.
                self.cycle.keep_alive = self._closes_after_body = True
                self.cycle.on_response = self._on_last_response
        if self.pipeline:
            self.flow.resume_reading()  # or the call being served would not see its caller leave
        self._in_body, self._unparsed_bytes = True, 0

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body, self._head_bytes = False, 0
        if not self.parser.should_upgrade():
            super().on_message_complete()
            if self._closes_after_body:
                self.cycle.keep_alive = False
                if self.cycle.response_complete:
                    self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall_timer:
            self._stall_timer.cancel()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self.serving, cycle.scope["connection"] = cycle, self  # type: ignore[typeddict-unknown-key]
        super()._start_asgi_task(cycle, app)

    def _on_last_response(self) -> None:
        self.on_response_complete()
        if not self.transport.is_closing():
            self.transport.write_eof()

    def _watch_reader(self, unsent_before: int | None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        else:
            self._stall_timer = self.loop.call_later(STALLED_READER, self._watch_reader, unsent)

    def _feed(self, data: bytes) -> None:
        while data:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                if self.parser.get_method() == b"CONNECT":
                    return self._refuse_head()
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
            except httptools.HttpParserError:
                return self._refuse_head()
        return None

    def _head_without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 on every plain connection, and the parser would skip that request's body."""
        lines = [b"%b: %b" % (name, value) for name, value in self.headers if name != b"upgrade"]
        first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *lines, b"", b""])

    def _refuse_head(self) -> None:
        if self.pipeline or (self.cycle and not self.cycle.response_complete and not self._in_body):
            self._end_after_earlier_requests()
        elif max(self._head_bytes, self._unparsed_bytes) > MAX_HEAD_BYTES:
            message = f"The URL and headers are larger than {MAX_HEAD_BYTES:,} bytes. Put large values in the body."
            self._refuse(CallError(431, message, "request_too_large"))
        else:
            self._refuse(invalid("This is not a valid HTTP/1.1 request. If the base URL has https://, use http://."))

    def _end_after_earlier_requests(self) -> None:
        """A refusal now would be taken for an earlier request's answer, or land in the middle of it."""
        if self._in_body:
            self.pipeline.popleft()
        last = self.pipeline[0][0] if self.pipeline else self.serving
        last.keep_alive, self._is_ending = False, True

    def _refuse(self, error: CallError) -> None:
        """The route may not be known yet, so the body is one that both families of SDKs read."""
        if not (self._in_body and self.cycle.response_started):
            body = dump({"type": "error", **openai_error(error)})
            framing = {"content-type": "application/json", "content-length": str(len(body)), "connection": "close"}
            head = "".join(f"{name}: {value}\r\n" for name, value in (error_headers(error) | framing).items())
            self.transport.write(STATUS_LINE[error.status] + head.encode() + b"\r\n" + body)
        self.transport.close()

    def _cancel_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
