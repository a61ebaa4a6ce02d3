"""Chooses the headers that cross the gateway, by allow-list, and redacts providers' secrets from their replies."""

from collections.abc import Iterable, Mapping

import httpx

from gateway import __version__
from gateway.config.caches import policy_cache
from gateway.config.policy import Provider
from gateway.wire.endpoint import ProviderFormat

USER_AGENT = f"llm-policy-gateway/{__version__}"

_FROM_CALLERS: dict[ProviderFormat, tuple[bytes, ...]] = {
    "chat": (b"openai-beta",),
    "responses": (b"openai-beta",),
    "embeddings": (b"openai-beta",),
    "messages": (b"anthropic-version", b"anthropic-beta", b"anthropic-workspace-id"),
    "vertex_messages": (b"anthropic-beta",),
}
_ANTHROPIC_VERSION = "2023-06-01"
_COMMA_SEPARATED = (b"anthropic-beta", b"openai-beta")

_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_TO_CALLERS = (*_REQUEST_IDS, "openai-processing-ms", "openai-version", "x-simulated")

# Anything shorter is a placeholder such as `EMPTY`, and removing it would mangle ordinary words.
_SHORTEST_SECRET = 8


def for_provider(
    provider: Provider, provider_format: ProviderFormat, caller_headers: Mapping[bytes, bytes], stream: bool
) -> httpx.Headers:
    """Return a request's headers, which other requests may share and so must not be changed.

    The caller's values replace the defaults, and the policy's replace the caller's. Lists of beta flags are merged.
    """
    headers, fixed = _own_headers(provider, provider_format, stream)
    for name in _FROM_CALLERS.get(provider_format, ()):
        value = caller_headers.get(name)
        if not (value and value.isascii()) or (name in fixed and name not in _COMMA_SEPARATED):
            continue
        if name in fixed:
            flags = (flag.strip() for flag in (value + b"," + fixed[name]).split(b","))
            value = b",".join(dict.fromkeys(filter(None, flags)))
        headers = headers.copy()
        headers[name.decode()] = value.decode()
    return headers


def for_caller(provider: Provider, headers: Mapping[str, str], secrets: tuple[str, ...]) -> dict[str, str]:
    """Return those of a response's headers that the caller may see."""
    names = filter(headers.get, _TO_CALLERS)
    return {name: headers[name] for name in names if _is_safe_to_pass_on(provider, headers[name], secrets)}


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, _REQUEST_IDS)), None)


def without_secrets(provider: Provider, text: bytes, secrets: tuple[str, ...] = ()) -> bytes:
    """Redact the provider's key and secret headers, and the short-lived `secrets` that the request carried."""
    for secret in _secrets_of(provider) + _spellings(secrets) if secrets else _secrets_of(provider):
        text = text.replace(secret, b"[redacted]")
    return text


def _is_safe_to_pass_on(provider: Provider, text: str, secrets: tuple[str, ...]) -> bool:
    if len(text) > 256 or not (text.isascii() and text.isprintable()):
        return False
    raw = text.encode()
    return without_secrets(provider, raw, secrets) == raw


@policy_cache(1024)
def _own_headers(
    provider: Provider, provider_format: ProviderFormat, stream: bool
) -> tuple[httpx.Headers, dict[bytes, bytes]]:
    """Return the headers that are sent if the caller adds none, and those of them that the policy fixes."""
    adapter = provider.adapter
    events = "application/vnd.amazon.eventstream" if provider_format == "converse" else "text/event-stream"
    defaults = {
        "content-type": "application/json",
        "accept": f"{events}, application/json" if stream else "application/json",
        # A compressor would hold events back until it had a block's worth.
        "accept-encoding": "identity" if stream else "gzip",
        "user-agent": USER_AGENT,
    }
    if provider_format == "messages":
        defaults["anthropic-version"] = _ANTHROPIC_VERSION
    fixed = {adapter.key_header: adapter.key_prefix + provider.api_key.reveal()} if provider.api_key else {}
    fixed |= {name: value.reveal() for name, value in provider.headers.items()}
    return httpx.Headers(defaults | fixed, "utf-8"), {name.encode(): value.encode() for name, value in fixed.items()}


@policy_cache(1024)
def _secrets_of(provider: Provider) -> tuple[bytes, ...]:
    values = [secret for name, secret in provider.headers.items() if not name.endswith(("-beta", "-version"))]
    return _spellings(secret.reveal().removeprefix("Bearer ") for secret in (provider.api_key, *values) if secret)


def _spellings(texts: Iterable[str]) -> tuple[bytes, ...]:
    """Return each form in which the secrets can appear in a reply, the longest first."""
    # Some JSON writers escape slashes.
    forms = {form for text in texts if len(text) >= _SHORTEST_SECRET for form in (text, text.replace("/", "\\/"))}
    return tuple(sorted((form.encode() for form in forms), key=len, reverse=True))
