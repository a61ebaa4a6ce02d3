from gateway.pipeline.cache.answers import cached_answer
from gateway.pipeline.cache.embeddings import cached_embeddings
from gateway.pipeline.cache.entry import Fetch, note_bypass
from gateway.pipeline.cache.sharing import cache_directives
from gateway.pipeline.cache.stored_responses import drop_deleted_response
from gateway.pipeline.call import Call, Route
from gateway.pipeline.threads import sparing_the_loop
from gateway.wire.linked_files import has_linked_file
from gateway.wire.replay.formats import REPLAYS
from gateway.wire.replay.repeatable import names_held_state, temperature_is_zero
from gateway.wire.server_tools import server_tool


async def through_cache(call: Call, routes: list[Route], fetch: Fetch) -> None:
    caching = call.model.cache
    if caching and call.method == "DELETE":
        await drop_deleted_response(call)
    if caching is None or not (call.api.name in REPLAYS or call.api.name == "embeddings"):
        await fetch()
    elif reason := await _reason_to_bypass(call, any_temperature=caching.any_temperature):
        note_bypass(call, reason)
        await fetch()
    elif call.api.name == "embeddings":
        await cached_embeddings(call, caching, routes, fetch)
    else:
        await cached_answer(call, caching, routes, fetch)


async def _reason_to_bypass(call: Call, *, any_temperature: bool) -> str | None:
    api, fields = call.api.name, call.request.body.fields
    if b"no-store" in cache_directives(call):
        return "no-store"
    if api == "embeddings":
        return None
    if not (any_temperature or temperature_is_zero(api, fields)):
        return "temperature"
    if names_held_state(fields):
        return "provider_state"
    if server_tool(fields):  # it sees the world as it is now, and may change it
        return "server_tools"
    is_versioned = any(version for _, version in call.options.sources)
    if not is_versioned and await sparing_the_loop(call.request.body.size, has_linked_file, fields):
        return "file_url"
    # Such a call is made only to warm the provider's own cache.
    return "no_output" if call.request.output_cap == 0 else None
