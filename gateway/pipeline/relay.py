"""From a provider's 200 to the caller. All but the last bytes go as they come."""

import asyncio
from contextlib import suppress
from functools import lru_cache

import httpx

from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, milliseconds
from gateway.pipeline.held_state import is_stored, note_holder
from gateway.pipeline.meter import charged_usage
from gateway.pipeline.threads import sparing_the_loop
from gateway.pipeline.watchdog import Watchdog
from gateway.rules.stops import Stops
from gateway.upstream.network import Response
from gateway.wire.reading import UnusableReply
from gateway.wire.stream import StreamRelay

MAX_REPLY_BYTES = 256 * 2**20
_MAX_OPENING_BYTES = 4 * 2**20
_WAIT_FOR_USAGE = 10

_compiled = lru_cache(256)(Stops)


async def relay_whole(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    raw = await read_at_most(response, MAX_REPLY_BYTES)
    reply = await sparing_the_loop(len(raw), attempt.route.bridge.read_reply, raw, attempt.reading, _stops_of(call))
    await _note_stored_response(call, attempt)
    call.reply.last_bytes = reply


async def relay_stream(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    reply, idle, now = call.reply, call.model.timeouts.idle, call.runtime.clock.now
    relay = attempt.route.bridge.relay(attempt.reading, _stops_of(call))
    events = await _opening(call, attempt, relay, response)
    call.record.first_token_ms = call.milliseconds_since(call.started)
    await _note_stored_response(call, attempt)
    reply.has_content = True
    longest_gap = 0.0
    try:
        while not relay.over:
            if events:
                watchdog.rest()  # A slow reader is not the provider's fault.
                reply.events_sent = relay.events_sent
                await reply.send_events(events)
            waiting_since = now()
            try:
                if attempt.reading.finish_reason and call.request.choices == 1:
                    watchdog.rest()
                    chunk = await _after_the_answer(response, min(idle, _WAIT_FOR_USAGE))
                else:
                    watchdog.allow("idle", idle)
                    chunk = await response.read()
            except httpx.TransportError:
                chunk = b""  # What has come decides whether the answer is whole, not how the line went.
            finally:
                longest_gap = max(longest_gap, now() - waiting_since)
            events = relay.feed(chunk) if chunk else relay.feed_end()
    finally:
        call.record.longest_gap_ms = milliseconds(longest_gap)
    if relay.failure:
        reply.events_sent = relay.events_sent
        await reply.send_events(events)
        raise relay.failure
    attempt.exchange.finished = relay.ended
    await _note_stored_response(call, attempt)  # again, now that its size is known
    reply.last_bytes = events + relay.ending(charged_usage(call, attempt.reading))


async def _after_the_answer(response: Response, seconds: float) -> bytes:
    """Only usage is still to come, and a whole answer is not failed for want of it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            return await response.read()
    return b""


async def _opening(call: Call, attempt: Attempt, relay: StreamRelay, response: Response) -> bytes:
    """Holds events back until the first content, so that the caller sees only the attempt that answers."""
    bridge = attempt.route.bridge
    chunk = await response.read()
    while chunk and not (bridge.binary_stream or chunk.strip()):
        chunk = await response.read()
    # A binary frame opens with its length, and none is long enough to begin with one of these.
    if chunk and (chunk if bridge.binary_stream else chunk.lstrip())[:1] in (b"{", b"[", b"<"):
        # Raises the error that is in it, and meters an answer.
        bridge.read_reply(chunk + await read_at_most(response, MAX_REPLY_BYTES), attempt.reading, None)
        raise UnusableReply("answered a streamed call with a whole reply")
    held = bytearray()
    while True:
        held += relay.feed(chunk) if chunk else relay.feed_end()
        if relay.failure and not relay.has_content:
            raise relay.failure
        if relay.has_content or relay.over or len(held) > _MAX_OPENING_BYTES:
            return bytes(held)
        chunk = await response.read()


async def read_at_most(response: Response, limit: int) -> bytes:
    pieces, size = [], 0
    while piece := await response.read():
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise UnusableReply(f"sent a reply of more than {limit >> 20} MiB")
    return b"".join(pieces)


def _stops_of(call: Call) -> Stops | None:
    return _compiled(call.stops) if call.stops else None


async def _note_stored_response(call: Call, attempt: Attempt) -> None:
    if attempt.reading.id and is_stored(call) and not attempt.route.bridge.translated:
        attempt.response_id = attempt.reading.id
        usage = charged_usage(call, attempt.reading)
        await note_holder(call, attempt.route, attempt.reading.id, usage.input_tokens + usage.output_tokens)
