"""What is known of each server that speaks OpenAI's chat format. A provider's own settings go before these."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from gateway.config.policy import ApiName, TokenCounting

PresetName: TypeAlias = Literal[
    "groq", "deepseek", "mistral", "openrouter", "together", "fireworks", "xai", "vllm", "llamacpp", "ollama"
]


@dataclass(frozen=True, slots=True)
class ProviderPreset:
    base_url: str | None = None
    catalogue: str | None = None
    apis: tuple[ApiName, ...] = ("chat", "embeddings")
    token_counting: TokenCounting = "actual"
    stream_usage: bool = True
    max_stops: int | None = None
    needs_key: bool = True  # at its own address


PRESETS: dict[PresetName, ProviderPreset] = {
    "groq": ProviderPreset("https://api.groq.com/openai/v1", "groq", ("chat",), "uncached"),
    "deepseek": ProviderPreset("https://api.deepseek.com/v1", "deepseek", ("chat",), max_stops=16),
    # It refuses fields that it does not know, and reports usage unasked.
    "mistral": ProviderPreset("https://api.mistral.ai/v1", "mistral", stream_usage=False),
    "openrouter": ProviderPreset("https://openrouter.ai/api/v1", "openrouter"),
    "together": ProviderPreset("https://api.together.xyz/v1", "together"),
    "fireworks": ProviderPreset("https://api.fireworks.ai/inference/v1", "fireworks"),
    "xai": ProviderPreset("https://api.x.ai/v1", "x-ai", ("chat", "responses")),
    "vllm": ProviderPreset("http://127.0.0.1:8000/v1", max_stops=64, needs_key=False),
    "llamacpp": ProviderPreset("http://127.0.0.1:8080/v1", max_stops=64, needs_key=False),
    "ollama": ProviderPreset("http://127.0.0.1:11434/v1", max_stops=64, needs_key=False),
}
