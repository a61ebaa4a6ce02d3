"""The cache for embeddings: one entry for each input."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from msgspec.structs import replace

from gateway.config.policy import Caching
from gateway.model.errors import gateway_error
from gateway.pipeline.call import Call, Route
from gateway.pipeline.phases.cache.entry import CacheEntry, Fetch, note_bypass, note_hit, pack, unpack
from gateway.pipeline.phases.cache.key import cache_key_of, first_choices, is_from_first_choice
from gateway.pipeline.phases.cache.single_flight import SingleFlight
from gateway.pipeline.phases.estimate import estimate
from gateway.pipeline.phases.parse import use_request
from gateway.pipeline.threads import offload_if_large
from gateway.rules.normalise import normalised
from gateway.wire.body import Body
from gateway.wire.replay.embeddings import inputs_of, join_embeddings, split_embeddings
from gateway.wire.reply import UnusableReply
from gateway.wire.scan.cache_key import part_keys


async def cached_embeddings(call: Call, caching: Caching, routes: list[Route], fetch: Fetch) -> None:
    size = call.request.body.size
    if (inputs := await offload_if_large(size, inputs_of, call.request.body.fields)) is None:
        note_bypass(call, "input")
        return await fetch()
    choices = first_choices(routes)
    keys = await offload_if_large(size, _keys, call, caching, choices, inputs)
    batch = _CachedBatch(call, choices, fetch, keys, inputs)
    sharing = SingleFlight(call, list(batch.inputs), caching.ttl, batch.produce)
    if values := await sharing.find_or_produce():
        entries = await batch.usable(list(values))
        if len(entries) == len(values):
            await batch.answer(entries)
            note_hit(call, list(entries.values()))
        else:
            await sharing.produce_afresh()
    return None


def _keys(call: Call, caching: Caching, choices: list[Route], inputs: list[Any]) -> list[str]:
    exact = caching.normalise == "exact"
    plain = (one if exact or type(one) is not str else normalised(one) for one in inputs)
    return part_keys(cache_key_of(call, caching, choices, leave_out="input"), plain)


class _CachedBatch:
    def __init__(self, call: Call, choices: list[Route], fetch: Fetch, keys: list[str], inputs: list[Any]) -> None:
        self._call, self._choices, self._fetch, self._keys = call, choices, fetch, keys
        self._body = call.request.body
        self.inputs: dict[str, Any] = {}  # the distinct ones, each as it was first spelled
        for key, one in zip(keys, inputs, strict=True):
            self.inputs.setdefault(key, one)

    async def usable(self, values: list[bytes | None]) -> dict[str, CacheEntry]:
        size = sum(len(value) for value in values if value)
        unpacked = await offload_if_large(size, lambda: [unpack(value) for value in values])
        entries = {key: entry for key, entry in zip(self.inputs, unpacked, strict=True) if entry}
        return entries if len({entry.dimensions for entry in entries.values()}) == 1 else {}

    async def produce(self, values: list[bytes | None]) -> dict[str, bytes]:
        call, old = self._call, await self.usable(values)
        new, in_order = await self._ask([key for key in self.inputs if key not in old])
        if old and len({(entry.model, entry.dimensions) for entry in (*old.values(), *new.values())}) > 1:
            # Another model has answered, and vectors of two models cannot be compared.
            old, (new, in_order) = {}, await self._ask(list(self.inputs))
        call.record.saved = sum(entry.cost for entry in old.values())
        size = len(call.reply.last_bytes)
        if not in_order or len(new) < len(self._keys):
            await self.answer(new | old)
        if not is_from_first_choice(call, self._choices):
            return {}
        return await offload_if_large(size, lambda: {key: pack(entry) for key, entry in new.items()})

    async def answer(self, entries: dict[str, CacheEntry]) -> None:
        items = [entries[key].body for key in self._keys]
        envelope, tokens = next(iter(entries.values())).envelope, sum(entry.tokens for entry in entries.values())
        self._call.reply.last_bytes = await offload_if_large(
            sum(map(len, items)), join_embeddings, envelope, items, tokens
        )

    async def _ask(self, keys: list[str]) -> tuple[dict[str, CacheEntry], bool]:
        """Also says whether they came in order."""
        call, inputs = self._call, [self.inputs[key] for key in keys]
        body = self._body
        if len(keys) < len(self._keys):
            body = await offload_if_large(body.size, lambda: Body(self._body.patched({"input": inputs})))
        if body is not call.request.body:
            use_request(call, replace(call.request, body=body))
            await estimate(call)
        await self._fetch()
        raw, attempt = call.reply.last_bytes, call.record.attempts[-1]
        try:
            batch = await offload_if_large(len(raw), split_embeddings, raw, len(keys), body.fields.get("dimensions"))
        except UnusableReply as fault:
            attempt.error_code = "unusable_reply"
            raise gateway_error("provider_error", f"Provider {attempt.provider} {fault}. Try again.") from None
        origin = (attempt.provider, attempt.model, call.runtime.clock.wall())
        sizes = [len(one) + 1 for one in inputs]
        shares = zip(batch.items, _shares(attempt.cost, sizes), _shares(attempt.usage.input_tokens, sizes), strict=True)
        entries = (
            CacheEntry(item, cost, *origin, envelope=batch.envelope, tokens=tokens, dimensions=batch.dimensions)
            for item, cost, tokens in shares
        )
        return dict(zip(keys, entries, strict=True)), batch.came_in_order


def _shares(total: int, sizes: list[int]) -> Iterator[int]:
    """A provider reports only a batch's total. The shares add up to it exactly."""
    whole = sum(sizes)
    marks = (total * reached // whole for reached in accumulate(sizes, initial=0))
    return (after - before for before, after in pairwise(marks))
