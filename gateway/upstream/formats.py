"""The format in which a provider is asked."""

from gateway.config.policy import ApiName, Provider
from gateway.wire.translate.families import is_claude
from gateway.wire.translate.translator import ProviderFormat

_GENERATING = ("chat", "responses", "messages", "gemini")
_BY_PREFERENCE: tuple[ProviderFormat, ...] = ("chat", "responses", "messages")
# Routes that are never translated: what the provider must speak, and the format that they belong to.
_UNTRANSLATED: dict[str, tuple[ApiName, ProviderFormat]] = {
    "count_tokens": ("count_tokens", "messages"),
    "compact": ("responses", "responses"),
    "input_tokens": ("responses", "responses"),
    "stored_response": ("responses", "responses"),
}


def format_for(provider: Provider, api: str, model: str) -> ProviderFormat | None:
    """The caller's own where the provider speaks it. None: it has nothing to serve this API with."""
    needs, only = _only_format(provider, model)
    if api == "embeddings":
        return (only or "embeddings") if "embeddings" in provider.apis and needs != "messages" else None
    if api in _UNTRANSLATED:
        needs, untranslated = _UNTRANSLATED[api]
        return untranslated if needs in provider.apis else None
    if only:
        return only if needs in provider.apis and (api in _GENERATING or needs == "gemini") else None
    spoken = [name for name in _BY_PREFERENCE if name in provider.apis and api in _GENERATING]
    return next((name for name in spoken if name == api), next(iter(spoken), None))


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
