"""Joins a caller's format to a provider's, whether or not they are the same."""

from gateway.wire.api import Api
from gateway.wire.request import Request
from gateway.wire.translate.base import Bridge
from gateway.wire.translate.crossing import Crossing, Unsupported
from gateway.wire.translate.direct import Direct, DirectToVertexClaude
from gateway.wire.translate.formats import CALLERS, PROVIDERS, ProviderFormat
from gateway.wire.translate.seals import Issuer
from gateway.wire.translate.translated import Translated
from gateway.wire.vectors.bridge import TranslatedEmbeddings
from gateway.wire.vectors.embedders import embedder_for

__all__ = ["Bridge", "ProviderFormat", "Unsupported", "bridge", "is_native"]

# The provider formats that take each API untranslated, where that is not just the one of the same name.
_NATIVE: dict[str, tuple[ProviderFormat, ...]] = {
    "messages": ("messages", "vertex_messages"),
    "count_tokens": ("messages",),
    "gemini": ("gemini", "vertex_gemini"),
    "gemini_count_tokens": ("gemini", "vertex_gemini"),
    "compact": ("responses",),
    "input_tokens": ("responses",),
    "stored_response": ("responses",),
}


def is_native(api: Api, provider_format: ProviderFormat) -> bool:
    return provider_format in _NATIVE.get(api.name, (api.name,))


def bridge(
    api: Api,
    request: Request,
    provider_format: ProviderFormat,
    issuer: str,
    *,
    model: str,
    request_id: str,
    created: float,
    owns_unmarked: bool = True,
    most_requests: int = 1,
) -> Bridge:
    """Raises Unsupported.

    `issuer` is the provider's name, and `model` the name that it is sent. Ids that a reply lacks are derived from
    `request_id`. `owns_unmarked` says that signatures which the gateway has not sealed are this provider's; otherwise
    they are kept from it, and its own are sealed. `most_requests` is how many `bodies` the pipeline is ready to send.
    """
    provider = PROVIDERS.get(provider_format)
    if is_native(api, provider_format):
        path = provider.path(request.stream) if provider and api.generates else api.path
        direct = DirectToVertexClaude if provider_format == "vertex_messages" else Direct
        return direct(api, request, path, issuer, owns_unmarked or not api.generates)
    crossing = Crossing(Issuer(issuer, provider_format), model, request_id, int(created))
    if api.name == "embeddings":
        return TranslatedEmbeddings(request, embedder_for(provider_format, model), crossing, most_requests)
    if provider is None or (caller := CALLERS.get(api.name)) is None:
        raise Unsupported("model", "has a target that does not serve this route. Use another model.")
    crossing.on_vertex, crossing.field_names = provider.on_vertex, caller.field_names
    return Translated(api, request, caller, provider, crossing)
