"""From a provider's 200 to the caller. All but the last bytes go as they come."""

from collections.abc import Awaitable, Callable
from functools import partial

from gateway.pipeline.attempt.metering import charged_usage
from gateway.pipeline.attempt.state import Attempt
from gateway.pipeline.attempt.stream import Flow
from gateway.pipeline.attempt.timeouts import Watchdog
from gateway.pipeline.call import Call
from gateway.pipeline.output_filters import output_filter
from gateway.pipeline.provider_state.affinity import record_provider_state
from gateway.pipeline.threads import offload_if_large
from gateway.upstream.network import Response
from gateway.wire.reply import UnusableReply
from gateway.wire.stream import StreamRelay

MAX_REPLY_BYTES = 256 * 2**20
_MAX_OPENING_BYTES = 4 * 2**20


RelayPhase = Callable[[Call, Attempt, Response, Watchdog], Awaitable[None]]


async def relay(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    """Pass a provider's successful response on to the client."""
    await (relay_stream if call.request.stream else relay_whole)(call, attempt, response, watchdog)


async def relay_whole(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    attempt.is_reply_arriving = True
    raw = await read_at_most(response, MAX_REPLY_BYTES)
    read_reply, charged = attempt.route.translator.read_reply, partial(charged_usage, call)
    reply = await offload_if_large(len(raw), read_reply, raw, attempt.reply_info, output_filter(call), charged)
    await record_provider_state(call, attempt)
    call.reply.last_bytes = reply


async def relay_stream(call: Call, attempt: Attempt, response: Response, watchdog: Watchdog) -> None:
    attempt.relay = relay = attempt.route.translator.relay(attempt.reply_info, output_filter(call))
    flow = Flow(call, attempt, relay, watchdog, await _opening(call, attempt, relay, response))
    call.record.first_token_ms = call.milliseconds_since(call.started)
    call.runtime.admission.note_first_content(attempt.permit)
    await record_provider_state(call, attempt)
    call.reply.has_content = True
    await flow.run(response)
    if relay.failure:
        await flow.send_unsent()
        raise relay.failure
    attempt.exchange.finished = relay.ended
    await record_provider_state(call, attempt)  # again, now that its size is known
    call.reply.last_bytes = flow.unsent + relay.ending(charged_usage(call, attempt.reply_info))


async def _opening(call: Call, attempt: Attempt, relay: StreamRelay, response: Response) -> bytes:
    """Holds events back until the first content, so that the caller sees only the attempt that answers."""
    translator = attempt.route.translator
    chunk = await response.read()
    while chunk and not (translator.binary_stream or chunk.strip()):
        chunk = await response.read()
    # A binary frame opens with its length, and none is long enough to begin with one of these.
    if chunk and (chunk if translator.binary_stream else chunk.lstrip())[:1] in (b"{", b"[", b"<"):
        # Raises the error that is in it, and meters an answer.
        attempt.is_reply_arriving = True
        raw = chunk + await read_at_most(response, MAX_REPLY_BYTES)
        translator.read_reply(raw, attempt.reply_info, None, partial(charged_usage, call))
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
