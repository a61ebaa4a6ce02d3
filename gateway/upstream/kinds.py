"""How each kind of provider is addressed and authenticated."""

from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from gateway.config.policy import Kind, Provider
from gateway.wire.translate.families import is_claude


@dataclass(frozen=True, slots=True)
class Dialect:
    url: Callable[[Provider, str, str], str]  # (provider, the bridge's path, model)
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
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


def _gemini(provider: Provider, path: str, model: str) -> str:
    return f"{provider.base_url}/v1beta/models/{quote(model.removeprefix('models/'), safe='')}{path}"


def _vertex(provider: Provider, path: str, model: str) -> str:
    version, publisher = ("v1", "anthropic") if is_claude(model) else ("v1beta1", "google")
    # An API key may stand for the project.
    place = f"/projects/{provider.project}/locations/{provider.region}" if provider.project else ""
    name = quote(model.removeprefix("models/"), safe="@")
    return f"{provider.base_url}/{version}{place}/publishers/{publisher}/models/{name}{path}"


def _bedrock(provider: Provider, path: str, model: str) -> str:
    return f"{provider.base_url}/model/{quote(model, safe='')}{path}"


DIALECTS: dict[Kind, Dialect] = {
    "openai": Dialect(_under_base, knows_max_completion_tokens=True),
    "azure": Dialect(_azure, "api-key", "", knows_max_completion_tokens=True),
    "compatible": Dialect(_under_base),
    "anthropic": Dialect(_anthropic, "x-api-key", "", max_stops=128, takes_blank_stops=False),
    "gemini": Dialect(_gemini, "x-goog-api-key", "", max_stops=5),
    "vertex": Dialect(_vertex, "x-goog-api-key", "", max_stops=5, takes_blank_stops=False),
    # The schema allows 2,500, but each model has its own limit. Most take four.
    "bedrock": Dialect(_bedrock, takes_blank_stops=False),
    "simulated": Dialect(_under_base, knows_max_completion_tokens=True, takes_blank_stops=False),
}
