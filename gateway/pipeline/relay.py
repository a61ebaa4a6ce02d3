"""From a provider's 200 to the caller. All but the last bytes go as they come."""

from functools import lru_cache, partial

from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call
from gateway.pipeline.flow import Flow
from gateway.pipeline.held_state import note_reply
from gateway.pipeline.meter import charged_usage
from gateway.pipeline.threads import sparing_the_loop
from gateway.pipeline.watchdog import Watchdog
from gateway.rules.stops import Stops
from gateway.upstream.network import Response
from gateway.wire.reading import UnusableReply
from gateway.wire.stream import StreamRelay

MAX_REPLY_BYTES = 256 * 2**20
_MAX_OPENING_BYTES = 4 * 2**20

_compiled = lru_cache(256)(Stops)


async def relay_whole(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    attempt.is_reply_arriving = True
    raw = await read_at_most(response, MAX_REPLY_BYTES)
    read_reply, charged = attempt.route.bridge.read_reply, partial(charged_usage, call)
    reply = await sparing_the_loop(len(raw), read_reply, raw, attempt.reading, _stops_of(call), charged)
    await note_reply(call, attempt)
    call.reply.last_bytes = reply


async def relay_stream(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    attempt.relay = relay = attempt.route.bridge.relay(attempt.reading, _stops_of(call))
    flow = Flow(call, attempt, relay, watchdog, await _opening(call, attempt, relay, response))
    call.record.first_token_ms = call.milliseconds_since(call.started)
    call.runtime.traffic.note_first_content(attempt.grant)
    await note_reply(call, attempt)
    call.reply.has_content = True
    await flow.run(response)
    if relay.failure:
        await flow.send_unsent()
        raise relay.failure
    attempt.exchange.finished = relay.ended
    await note_reply(call, attempt)  # again, now that its size is known
    call.reply.last_bytes = flow.unsent + relay.ending(charged_usage(call, attempt.reading))


async def _opening(call: Call, attempt: Attempt, relay: StreamRelay, response: Response) -> bytes:
    """Holds events back until the first content, so that the caller sees only the attempt that answers."""
    bridge = attempt.route.bridge
    chunk = await response.read()
    while chunk and not (bridge.binary_stream or chunk.strip()):
        chunk = await response.read()
    # A binary frame opens with its length, and none is long enough to begin with one of these.
    if chunk and (chunk if bridge.binary_stream else chunk.lstrip())[:1] in (b"{", b"[", b"<"):
        # Raises the error that is in it, and meters an answer.
        attempt.is_reply_arriving = True
        raw = chunk + await read_at_most(response, MAX_REPLY_BYTES)
        bridge.read_reply(raw, attempt.reading, None, partial(charged_usage, call))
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
