"""What decides an answer besides the request's body, and what a purge can find it by."""

import hashlib
from dataclasses import astuple
from itertools import takewhile

from gateway.config.caches import policy_cache
from gateway.config.policy import Caching, Model, Provider
from gateway.pipeline.call import Call, Route
from gateway.pipeline.provider_state.affinity import is_stored
from gateway.state.cache.backend import Tags, tag
from gateway.wire.scan.cache_key import request_key

_LAYOUT = 1  # of keys and entries. Replicas that differ in it share nothing
_HEADERS = (b"anthropic-version", b"anthropic-beta", b"anthropic-workspace-id", b"openai-beta")


def first_choices(routes: list[Route]) -> list[Route]:
    """The first, and those that share its traffic by weight and run the same model."""
    weighted = takewhile(lambda route: route.target.weight is not None, routes)
    return [route for route in weighted if route.model == routes[0].model] or routes[:1]


def is_from_first_choice(call: Call, choices: list[Route]) -> bool:
    served = call.served_by
    if served is None or not call.is_first_choice:
        return False
    return any(route.target is served.target and route.model == served.model for route in choices)


def cache_key_of(call: Call, caching: Caching, choices: list[Route], leave_out: str | None = None) -> str:
    body, options, headers = call.request.body, call.options, call.downstream.headers
    context = (
        _LAYOUT,
        call.endpoint.name,
        call.tenant.name,
        # Whoever has a stored response's id can read it, continue it and delete it.
        None if caching.shared and not is_stored(call) else options.user,
        options.scope,
        options.sources,
        call.record.prompt,
        call.record.prompt_version,
        call.request.model,
        _fingerprint(call.model),
        sorted((route.target.provider.name, route.model) for route in choices),
        call.stops,
        call.output_cap,
        call.policy.currency,
        [sorted(flag.strip() for flag in headers.get(name, b"").split(b",")) for name in _HEADERS],
    )
    fields = {name: value for name, value in body.fields.items() if name != leave_out}
    return request_key(fields, context, caching.normalise)


def tags_of(call: Call) -> Tags:
    named = [("tenant", call.tenant.name), ("model", call.model.name), ("model", call.request.model)]
    if prompt := call.record.prompt:
        named += [("prompt", prompt), ("prompt", f"{prompt}@{call.record.prompt_version}")]
    named += [("source", source) for source, _ in call.options.sources]
    return frozenset(tag(*pair) for pair in named)


@policy_cache(1024)
def _fingerprint(model: Model) -> str:
    """With the cache's own settings, so that a shorter `ttl` or an end to `shared` holds at once."""
    targets = [(_behaviour(target.provider), target.model) for target in model.targets]
    return hashlib.sha256(repr((targets, model.cache and astuple(model.cache))).encode()).hexdigest()


def _behaviour(provider: Provider) -> tuple[object, ...]:
    """Credentials are left out, so that changing one keeps the cache warm."""
    flags = [(name, text.reveal()) for name, text in provider.headers.items() if name.endswith(("-beta", "-version"))]
    return provider.name, provider.kind, provider.base_url, provider.api_version, sorted(flags)
