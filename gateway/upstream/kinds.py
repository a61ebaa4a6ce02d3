"""How each kind of provider is addressed and authenticated."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from gateway.config.policy import Kind, Provider

_ANTHROPIC_VERSION = "2023-06-01"


@dataclass(frozen=True, slots=True)
class Dialect:
    url: Callable[[Provider, str, str], str]  # (provider, path after /v1, model)
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    default_headers: tuple[tuple[str, str], ...] = ()
    knows_max_completion_tokens: bool = False
    max_stops: int = 4
    takes_blank_stops: bool = True


def _under_base(provider: Provider, path: str, model: str) -> str:
    return provider.base_url + path


def _anthropic(provider: Provider, path: str, model: str) -> str:
    return f"{provider.base_url}/v1{path}"


def _azure(provider: Provider, path: str, model: str) -> str:
    if provider.api_version is None:
        return f"{provider.base_url}/openai/v1{path}"
    deployment = "" if path.startswith("/responses") else f"/deployments/{quote(model, safe='')}"
    version = f"{'&' if '?' in path else '?'}api-version={quote(provider.api_version, safe='')}"
    return f"{provider.base_url}/openai{deployment}{path}{version}"


DIALECTS: dict[Kind, Dialect] = {
    "openai": Dialect(_under_base, knows_max_completion_tokens=True),
    "azure": Dialect(_azure, "api-key", "", knows_max_completion_tokens=True),
    "compatible": Dialect(_under_base),
    "anthropic": Dialect(
        _anthropic,
        "x-api-key",
        "",
        default_headers=(("anthropic-version", _ANTHROPIC_VERSION),),
        max_stops=128,
        takes_blank_stops=False,
    ),
    "simulated": Dialect(_under_base, knows_max_completion_tokens=True, takes_blank_stops=False),
}
