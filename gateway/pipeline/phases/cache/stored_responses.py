"""Drops a cached answer when the stored response that it repeats is deleted, since its id no longer works."""

from collections.abc import Iterable
from urllib.parse import quote

from gateway.pipeline.call import Call
from gateway.pipeline.provider_state.affinity import is_stored

_AT_ONCE = 0.001  # as a lifetime


async def note_stored_response(call: Call, keys: Iterable[str], ttl: float) -> None:
    """Remember under which key this call's response is cached, if the provider keeps it."""
    if is_stored(call) and (response_id := call.record.attempts[-1].response_id):
        for key in keys:
            await call.runtime.admission.remember(_note(call, f"/responses/{quote(response_id, safe='')}"), key, ttl)


async def drop_deleted_response(call: Call) -> None:
    """Replace the answer with an empty value, which is a miss until it expires."""
    if call.path and (key := await call.runtime.admission.recall(_note(call, call.path.partition("?")[0]))):
        backend = call.runtime.cache.backend
        await backend.put({key: b""}, frozenset(), _AT_ONCE, (await backend.get([])).stamp, call.tenant.name)


def _note(call: Call, path: str) -> str:
    return f"cached\0{call.tenant.name}\0{path}"
