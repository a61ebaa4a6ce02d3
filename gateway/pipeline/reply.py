"""What the caller is sent. The status is committed as late as possible, so that a failure can be a real HTTP error."""

import math
from collections.abc import Awaitable, Callable

from gateway.model.clock import Clock
from gateway.model.errors import CallError
from gateway.pipeline.downstream import Downstream
from gateway.wire.endpoint import Endpoint
from gateway.wire.json import dump

_JSON_HEADERS = {"content-type": "application/json"}
_STREAM_HEADERS = {
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx holds the events back
}


def error_headers(error: CallError, *, reached_provider: bool = False) -> dict[str, str]:
    # The SDKs retry by themselves, which would multiply the gateway's attempts.
    harmless = error.code in ("draining", "rate_limited", "ledger_unavailable") and not reached_provider
    headers = {"x-should-retry": "true" if harmless else "false"}
    if error.code:
        headers["x-gateway-error"] = error.code
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
        headers["retry-after-ms"] = str(math.ceil(error.retry_after * 1000))
    return headers


class ReplyWriter:
    def __init__(self, downstream: Downstream, api: Endpoint, request_id: str, clock: Clock) -> None:
        self.headers = {"x-gateway-request-id": request_id}
        self.attempt_headers: dict[str, str] = {}  # left out of a heartbeat's, since the target may yet change
        self.status: int | None = None  # once committed
        self.has_content = False  # from here on, no other attempt may follow
        self.events_sent = 0
        self.last_bytes = b""  # a whole reply, or a stream's ending; sent once the call is on the books
        self.silent_since = clock.now()
        self.on_events: Callable[[bytes], None] | None = None  # sees a stream's events as they are sent
        self._caller = downstream
        self._api = api
        self._now = clock.now

    async def send_events(self, events: bytes) -> None:
        self.has_content = True
        if self.on_events:
            self.on_events(events)
        self.silent_since = math.inf  # a caller who is not reading needs no heartbeat
        if self.status is None:
            self._start_stream(self.attempt_headers)
        await self._caller.write(events)
        self.silent_since = self._now()

    def send_at_once(self, events: bytes, now: float) -> bool:
        """As `send_events`, unless that would have to wait or to open the stream."""
        if self.status is None or not self._caller.write_at_once(events):
            return False
        if self.on_events:
            self.on_events(events)
        self.silent_since = now
        return True

    async def send_heartbeat(self) -> None:
        if self.status is None:
            self._start_stream({})
        await self._caller.write(self._api.heartbeat)

    async def finish(self, *, stream: bool) -> None:
        if not stream:
            await self._respond(200, self.last_bytes, _JSON_HEADERS)
            return
        if self.status is None:
            self._start_stream(self.attempt_headers)
        await self._caller.write(self.last_bytes, last=True)

    async def fail(self, error: CallError, *, reached_provider: bool) -> None:
        if self.status is None:
            headers = error_headers(error, reached_provider=reached_provider) | _JSON_HEADERS
            await self._respond(error.status, dump(self._api.error_body(error)), headers)
        else:
            await self._caller.write(self._api.error_event(error, self.events_sent), last=True)

    def _start_stream(self, headers: dict[str, str]) -> None:
        self.status = 200
        self._caller.start(200, {**self.headers, **headers, "content-type": self._api.stream_type, **_STREAM_HEADERS})

    def _respond(self, status: int, body: bytes, headers: dict[str, str]) -> Awaitable[None]:
        self.status = status
        return self._caller.respond(status, {**self.headers, **self.attempt_headers, **headers}, body)
