"""Headers cross the gateway by allow-list, and a provider's secrets cross it in neither direction."""

from collections.abc import Iterable, Mapping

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
_LISTS = (b"anthropic-beta", b"openai-beta")

_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")
_TO_CALLERS = (*_REQUEST_IDS, "openai-processing-ms", "openai-version", "x-simulated")

# Anything shorter is a placeholder such as `EMPTY`, and removing it would mangle ordinary words.
_SHORTEST_SECRET = 8


def for_provider(
    provider: Provider, spoken: ProviderFormat, callers: Mapping[bytes, bytes], stream: bool
) -> dict[bytes, bytes]:
    """The caller's values replace the kind's defaults, and the policy's replace the caller's. Lists are merged."""
    defaults, fixed = _own_headers(provider, spoken, stream)
    headers = defaults | fixed
    for name in _FROM_CALLERS.get(spoken, ()):
        if (value := callers.get(name)) and value.isascii():
            if name not in fixed:
                headers[name] = value
            elif name in _LISTS:
                flags = (flag.strip() for flag in (value + b"," + fixed[name]).split(b","))
                headers[name] = b",".join(dict.fromkeys(filter(None, flags)))
    return headers


def for_caller(provider: Provider, headers: Mapping[str, str], tokens: tuple[str, ...]) -> dict[str, str]:
    names = filter(headers.get, _TO_CALLERS)
    return {name: headers[name] for name in names if _is_fit(provider, headers[name], tokens)}


def request_id_in(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, _REQUEST_IDS)), None)


def without_secrets(provider: Provider, text: bytes, tokens: tuple[str, ...] = ()) -> bytes:
    """`tokens` are the short-lived credentials that the request carried."""
    for secret in _secrets_of(provider) + _spellings(tokens) if tokens else _secrets_of(provider):
        text = text.replace(secret, b"[redacted]")
    return text


def _is_fit(provider: Provider, text: str, tokens: tuple[str, ...]) -> bool:
    if len(text) > 256 or not (text.isascii() and text.isprintable()):
        return False
    raw = text.encode()
    return without_secrets(provider, raw, tokens) == raw


@policy_cache(1024)
def _own_headers(
    provider: Provider, spoken: ProviderFormat, stream: bool
) -> tuple[dict[bytes, bytes], dict[bytes, bytes]]:
    adapter = provider.adapter
    events = "application/vnd.amazon.eventstream" if spoken == "converse" else "text/event-stream"
    defaults = {
        "content-type": "application/json",
        "accept": f"{events}, application/json" if stream else "application/json",
        # A compressor would hold events back until it had a block's worth.
        "accept-encoding": "identity" if stream else "gzip",
        "user-agent": USER_AGENT,
    }
    if spoken == "messages":
        defaults["anthropic-version"] = _ANTHROPIC_VERSION
    fixed = {adapter.key_header: adapter.key_prefix + provider.api_key.reveal()} if provider.api_key else {}
    fixed |= {name: value.reveal() for name, value in provider.headers.items()}
    return _encoded(defaults), _encoded(fixed)


def _encoded(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): value.encode() for name, value in headers.items()}


@policy_cache(1024)
def _secrets_of(provider: Provider) -> tuple[bytes, ...]:
    values = [secret for name, secret in provider.headers.items() if not name.endswith(("-beta", "-version"))]
    return _spellings(secret.reveal().removeprefix("Bearer ") for secret in (provider.api_key, *values) if secret)


def _spellings(texts: Iterable[str]) -> tuple[bytes, ...]:
    # Some JSON writers escape slashes.
    forms = {form for text in texts if len(text) >= _SHORTEST_SECRET for form in (text, text.replace("/", "\\/"))}
    return tuple(sorted((form.encode() for form in forms), key=len, reverse=True))
