"""The cache for the APIs that generate. An entry is always a whole reply, however it came."""

from gateway.config.policy import Caching
from gateway.pipeline.call import Call, Route
from gateway.pipeline.output_filters import output_filter
from gateway.pipeline.phases.cache.entry import CacheEntry, Fetch, note_hit, pack, unpack
from gateway.pipeline.phases.cache.key import cache_key_of, first_choices, is_from_first_choice
from gateway.pipeline.phases.cache.single_flight import SingleFlight
from gateway.pipeline.threads import offload_if_large
from gateway.state.cache.backend import MAX_VALUE_BYTES
from gateway.wire.endpoint import ENDED_AT_CAP
from gateway.wire.replay.base import NotReplayable, Replay, decode, encode

# A stream repeats its envelope around every few characters.
_MAX_STREAM_BYTES = 8 * MAX_VALUE_BYTES
_FINISHED = (
    *("stop", "tool_calls", "function_call", "eos", "eos_token"),
    *("end_turn", "stop_sequence", "tool_use", "completed", "STOP"),
)


async def cached_answer(call: Call, caching: Caching, routes: list[Route], fetch: Fetch) -> None:
    choices = first_choices(routes)
    key = await offload_if_large(call.request.body.size, cache_key_of, call, caching, choices)

    async def produce(_: list[bytes | None]) -> dict[str, bytes]:
        sent = await _fetch_and_copy(call, fetch)
        if sent is None or not is_from_first_choice(call, choices):
            return {}
        try:
            return {key: await offload_if_large(len(sent), _packed, call, sent)}
        except NotReplayable:
            return {}

    sharing = SingleFlight(call, [key], caching.ttl, produce)
    if values := await sharing.find_or_produce():
        if entry := unpack(values[0]):
            call.reply.last_bytes = await offload_if_large(len(entry.body), _replayed, call, entry.body)
            note_hit(call, [entry])
        else:
            await sharing.produce_afresh()


async def _fetch_and_copy(call: Call, fetch: Fetch) -> bytes | None:
    """All that the caller is sent, unless it is too much to keep."""
    sent, reply = bytearray(), call.reply
    limit = _MAX_STREAM_BYTES if call.request.stream else MAX_VALUE_BYTES

    def on_events(events: bytes) -> None:
        if len(sent) + len(events) <= limit:
            sent.extend(events)
        else:
            sent.clear()
            reply.on_events = None

    reply.on_events = on_events
    try:
        await fetch()
        fits = reply.on_events is on_events and len(sent) + len(reply.last_bytes) <= limit
    finally:
        reply.on_events = None
    return b"".join((sent, reply.last_bytes)) if fits else None


def _packed(call: Call, sent: bytes) -> bytes:
    """Raises Unfaithful."""
    replay, attempt, request = _replay_of(call), call.record.attempts[-1], call.request
    reply = replay.assemble(replay.parse_events(sent), attempt.usage) if request.stream else decode(sent)
    # An answer that ends at the caller's own cap is all that was asked for: a classifier's one token, say.
    own_cap = request.output_cap is not None and call.record.output_cap is None
    whole = _FINISHED + ENDED_AT_CAP if own_cap else _FINISHED
    endings = replay.finish_reasons(reply)
    # The provider's own word too, since a translation has only `stop` or `length` for the likes of `abort`.
    if not endings or not all(ending in whole for ending in (*endings, call.record.finish_reason)):
        raise NotReplayable
    replay.as_stream(reply, request)  # so that no hit can fail
    body = encode(reply) if request.stream else sent
    now = call.runtime.clock.wall()
    return pack(CacheEntry(body, attempt.cost, attempt.provider, attempt.model, now, call.record.finish_reason))


def _replay_of(call: Call) -> Replay:
    assert call.endpoint.replay
    return call.endpoint.replay


def _replayed(call: Call, body: bytes) -> bytes:
    replay, request = _replay_of(call), call.request
    if new_filter := output_filter(call):  # The entry may be older than a filter.
        body = call.endpoint.filter_stored_reply(body, new_filter)
    return replay.as_stream(decode(body), request) if request.stream else replay.as_reply(body, request)
