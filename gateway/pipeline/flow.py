"""The middle of a stream: from its first content until the provider, a stop sequence or a fault ends it."""

import asyncio
from contextlib import suppress

import httpx

from gateway.pipeline.call import Call, milliseconds
from gateway.pipeline.watchdog import Watchdog
from gateway.upstream.network import Response
from gateway.wire.stream import StreamRelay

_WAIT_FOR_USAGE = 10


class Flow:
    __slots__ = ("_call", "_idle", "_longest_gap", "_now", "_relay", "_waiting_since", "_watchdog", "unsent")

    def __init__(self, call: Call, relay: StreamRelay, watchdog: Watchdog, opening: bytes) -> None:
        self.unsent = opening
        self._call, self._relay, self._watchdog = call, relay, watchdog
        self._idle, self._now = call.model.timeouts.idle, call.runtime.clock.now
        self._waiting_since = self._longest_gap = 0.0

    async def run(self, response: Response) -> None:
        """The last events are left `unsent`."""
        while not self._relay.over:
            self._watchdog.rest()  # A slow reader is not the provider's fault.
            await self.send_unsent()
            self._waiting_since = self._now()
            try:
                goes_on = await self._relay_some(response)
            except httpx.TransportError:
                goes_on = False  # What has come decides whether the answer is whole, not how the line went.
            finally:
                self._longest_gap = max(self._longest_gap, self._now() - self._waiting_since)
                self._call.record.longest_gap_ms = milliseconds(self._longest_gap)
            if not goes_on:
                self.unsent += self._relay.feed_end()  # Events can have come just as a wait ran out.

    async def send_unsent(self) -> None:
        if events := self.unsent:
            self.unsent, self._call.reply.events_sent = b"", self._relay.events_sent
            await self._call.reply.send_events(events)

    async def _relay_some(self, response: Response) -> bool:
        """False once no more will come."""
        if not (self._relay.reading.finish_reason and self._call.request.choices == 1):
            self._watchdog.allow("idle", self._idle)
            return await response.push(self._take)
        # Only usage is still to come, and a whole answer is not failed for want of it.
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._idle, _WAIT_FOR_USAGE)):
                return await response.push(self._take)
        return False

    def _take(self, chunk: bytes) -> bool:
        """False leaves what comes next to `run`."""
        relay, reply, now = self._relay, self._call.reply, self._now()
        if now - self._waiting_since > self._longest_gap:
            self._longest_gap = now - self._waiting_since
        self._waiting_since = now
        events = relay.feed(chunk)
        if relay.over or relay.reading.finish_reason or (events and not reply.send_at_once(events, now)):
            self.unsent = events
            return False
        reply.events_sent = relay.events_sent
        self._watchdog.put_off(now)
        return True
