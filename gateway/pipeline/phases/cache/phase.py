"""Whether asking again would only repeat the answer, in any format."""

from gateway.pipeline.call import Call, Route
from gateway.pipeline.phases.cache.answers import cached_answer
from gateway.pipeline.phases.cache.embeddings import cached_embeddings
from gateway.pipeline.phases.cache.entry import Fetch, note_bypass
from gateway.pipeline.phases.cache.single_flight import cache_directives
from gateway.pipeline.phases.cache.stored_responses import drop_deleted_response
from gateway.pipeline.threads import offload_if_large
from gateway.wire.json import Fields
from gateway.wire.scan.linked_files import has_linked_file
from gateway.wire.scan.references import find_references
from gateway.wire.scan.server_tools import server_tool_field


async def through_cache(call: Call, routes: list[Route], fetch: Fetch) -> None:
    caching = call.model.cache
    if caching and call.method == "DELETE":
        await drop_deleted_response(call)
    if caching is None or not (call.endpoint.replay or call.endpoint.embeds):
        await fetch()
    elif reason := await _reason_to_bypass(call, any_temperature=caching.any_temperature):
        note_bypass(call, reason)
        await fetch()
    elif call.endpoint.embeds:
        await cached_embeddings(call, caching, routes, fetch)
    else:
        await cached_answer(call, caching, routes, fetch)


async def _reason_to_bypass(call: Call, *, any_temperature: bool) -> str | None:
    fields = call.request.body.fields
    if b"no-store" in cache_directives(call):
        return "no-store"
    if call.endpoint.embeds:
        return None
    if not (any_temperature or _is_zero(call.endpoint.format.temperature(fields))):
        return "temperature"
    if names_held_state(fields):
        return "provider_state"
    if server_tool_field(fields):  # it sees the world as it is now, and may change it
        return "server_tools"
    is_versioned = any(version for _, version in call.options.sources)
    if not is_versioned and await offload_if_large(call.request.body.size, has_linked_file, fields):
        return "file_url"
    # Such a call is made only to warm the provider's own cache.
    return "no_output" if call.request.output_cap == 0 else None


# An uploaded file never changes, so its id is as good a key as its content.
_CAN_CHANGE = ("audio", "cached_content", "container", "conversation", "item", "prompt", "search_store", "skill")


def _is_zero(temperature: object) -> bool:
    return type(temperature) in (int, float) and temperature == 0


def names_held_state(fields: Fields) -> bool:
    """Whether the request names something that can change or go at the provider while the request stays the same."""
    if any(fields.get(name) is not None for name in ("previous_response_id", "container", "thread")):
        return True
    return any(reference.kind in _CAN_CHANGE for reference in find_references(fields))
