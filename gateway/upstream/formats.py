"""The format in which a provider is asked."""

from gateway.config.policy import ApiName, Provider
from gateway.wire.endpoint import Endpoint, ProviderFormat
from gateway.wire.translate.families import is_claude

_BY_PREFERENCE: tuple[ProviderFormat, ...] = ("chat", "responses", "messages")


def format_for(provider: Provider, endpoint: Endpoint, model: str) -> ProviderFormat | None:
    """Return the endpoint's own format if the provider speaks it, or else one to translate to.

    None means that the provider cannot serve this endpoint.
    """
    needs, only = _only_format(provider, model)
    if only is None:
        if endpoint.provider_api in provider.apis:
            return endpoint.native_formats[0]
        return next((name for name in _BY_PREFERENCE if name in provider.apis), None) if endpoint.generates else None
    if endpoint.embeds:
        return only if "embeddings" in provider.apis and needs != "messages" else None
    return only if needs in provider.apis and (endpoint.generates or only in endpoint.native_formats) else None


def _only_format(provider: Provider, model: str) -> tuple[ApiName | None, ProviderFormat | None]:
    match provider.kind:
        case "gemini":
            return "gemini", "gemini"
        case "vertex":
            return ("messages", "vertex_messages") if is_claude(model) else ("gemini", "vertex_gemini")
        case "bedrock":
            return "converse", "converse"
        case _:
            return None, None
