"""The middle of a stream: from its first content until the provider, a stop sequence or a fault ends it."""

import asyncio
from contextlib import suppress

import httpx

from gateway.pipeline.attempt.state import WAIT_FOR_USAGE, Attempt
from gateway.pipeline.attempt.timeouts import Watchdog
from gateway.pipeline.call import Call, milliseconds
from gateway.pipeline.downstream import ClientDisconnected
from gateway.upstream.network import Response
from gateway.wire.stream import StreamRelay

_MOST_UNSENT_BYTES = 256 * 1024
_LONGEST_PAUSE_IN_ANSWER = 1.0  # In a longer one, the model may be reasoning unseen.


class Flow:
    __slots__ = (
        *("_attempt", "_call", "_idle", "_longest_gap", "_now", "_relay", "_waiting_since", "_watchdog"),
        "unsent",
    )

    def __init__(self, call: Call, attempt: Attempt, relay: StreamRelay, watchdog: Watchdog, opening: bytes) -> None:
        self.unsent = opening
        self._call, self._attempt, self._relay, self._watchdog = call, attempt, relay, watchdog
        self._idle, self._now = call.model.timeouts.idle, call.runtime.clock.now
        self._waiting_since = self._longest_gap = 0.0

    async def run(self, response: Response) -> None:
        """The last events are left `unsent`."""
        while not self._relay.over:
            if self._is_abandoned():
                raise ClientDisconnected
            self._watchdog.rest()  # A slow reader is not the provider's fault.
            if self._relay.answer_finished:
                if self._attempt.finished_at is None:
                    self._attempt.finished_at = self._now()
                await self._send_without_holding_up_usage()
            else:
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
        if self._relay.stopped and self._attempt.reads_to_end:
            await self._meter_the_rest(response)

    async def send_unsent(self) -> None:
        if events := self.unsent:
            self.unsent, self._call.reply.events_sent = b"", self._relay.events_sent
            began = self._now()
            try:
                await self._call.reply.send_events(events)
            finally:
                self._attempt.unread_seconds += self._now() - began

    def _is_abandoned(self) -> bool:
        """The caller left when the answer might have been finished, and it has turned out not to be."""
        return self._call.disconnected and not self._attempt.seconds_to_read_on()

    async def _send_without_holding_up_usage(self) -> None:
        """What a caller who has stopped reading does not take stays `unsent`."""
        reply = self._call.reply
        if reply.status is None or len(self.unsent) > _MOST_UNSENT_BYTES:
            await self.send_unsent()
        elif self.unsent and reply.send_at_once(self.unsent, self._now()):
            self.unsent, reply.events_sent = b"", self._relay.events_sent

    async def _relay_some(self, response: Response) -> bool:
        """False once no more will come."""
        if (finished_at := self._attempt.finished_at) is None:
            self._watchdog.allow("idle", self._idle)
            return await response.push(self._take)
        # Only usage is still to come, and a whole answer is not failed for want of it.
        with suppress(TimeoutError):
            async with asyncio.timeout(finished_at + min(self._idle, WAIT_FOR_USAGE) - self._now()):
                return await response.push(self._take_after_finish)
        return False

    def _take(self, chunk: bytes) -> bool:
        """False leaves what comes next to `run`."""
        relay, reply, now = self._relay, self._call.reply, self._now()
        gap, self._waiting_since = now - self._waiting_since, now
        if gap > self._longest_gap:
            self._longest_gap = gap
        progress = relay.progress
        was_answering, answered = progress.is_answering, progress.answer_tokens
        events = relay.feed(chunk)
        # The gap leaves out any wait for the caller, during which the provider may have run far ahead.
        if was_answering and progress.answer_tokens > answered and gap <= _LONGEST_PAUSE_IN_ANSWER:
            self._attempt.answering_seconds += gap
        needs_attention = relay.over or relay.reply_info.finish_reason or self._call.disconnected
        if needs_attention or (events and not reply.send_at_once(events, now)):
            self.unsent = events
            return False
        reply.events_sent = relay.events_sent
        self._watchdog.put_off(now)
        return True

    def _take_after_finish(self, chunk: bytes) -> bool:
        reply_info = self._relay.reply_info
        before = reply_info.generated_tokens
        self.unsent += self._relay.feed(chunk)
        if reply_info.generated_tokens > before:  # Some servers put a finish reason on every chunk.
            self._attempt.finished_at = self._now()
        return False

    async def _meter_the_rest(self, response: Response) -> None:
        """After a stop sequence, read what the provider goes on to write and bill. None of it reaches the caller."""
        self._watchdog.rest()
        await self._send_without_holding_up_usage()
        with suppress(TimeoutError, httpx.TransportError):
            while not self._relay.ended and (chunk := await asyncio.wait_for(response.read(), self._idle)):
                self._relay.feed(chunk)
