"""What is known about each vendor's models, as one table.

A row holds for its family from one version on, so a model that is newer than the table gets its family's newest row.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

from gateway.wire.translate import families

Family: TypeAlias = Literal["claude", "gemini", "gpt", "o"]


@dataclass(frozen=True, slots=True)
class ModelRules:
    """One row of the table: what holds for a family of models from one version on."""

    family: Family
    since: tuple[int, int]  # the first version that the row holds for
    source: str
    max_output: int  # tokens in one answer, reasoning included
    variant: str = ""  # if set, the row holds only for names that contain this


_ANTHROPIC = "https://platform.claude.com/docs/en/models/opus-4-6/overview"
_CLAUDE_PROFILES = "model profiles of langchain-anthropic 1.2.0 and 1.9.3"
_GEMINI_PROFILES = "model profiles of langchain-google-genai 4.0.0 and 4.6.0"
_OPENAI_PROFILES = "model profiles of langchain-openai 1.1.0 and 1.8.11"

# A model gets the first row that fits it, so each family is listed from its newest version to its oldest.
TABLE = (
    ModelRules("claude", (4, 6), _ANTHROPIC, max_output=128_000),
    ModelRules("claude", (4, 5), _CLAUDE_PROFILES, max_output=64_000),
    ModelRules("claude", (4, 0), _CLAUDE_PROFILES, max_output=32_000, variant="opus"),
    ModelRules("claude", (3, 7), _CLAUDE_PROFILES, max_output=64_000),
    ModelRules("claude", (3, 5), _CLAUDE_PROFILES, max_output=8_192),
    ModelRules("claude", (0, 0), _CLAUDE_PROFILES, max_output=4_096),
    ModelRules("gemini", (2, 5), _GEMINI_PROFILES, max_output=32_768, variant="-image"),
    ModelRules("gemini", (2, 5), _GEMINI_PROFILES, max_output=16_384, variant="-tts"),
    ModelRules("gemini", (2, 5), _GEMINI_PROFILES, max_output=65_536),
    ModelRules("gemini", (0, 0), _GEMINI_PROFILES, max_output=8_192),
    ModelRules("gpt", (5, 0), _OPENAI_PROFILES, max_output=272_000, variant="gpt-5-pro"),
    ModelRules("gpt", (5, 0), _OPENAI_PROFILES, max_output=128_000),
    ModelRules("gpt", (4, 1), _OPENAI_PROFILES, max_output=32_768),
    ModelRules("gpt", (4, 0), _OPENAI_PROFILES, max_output=4_096, variant="gpt-4o-2024-05-13"),
    ModelRules("gpt", (4, 0), _OPENAI_PROFILES, max_output=16_384, variant="gpt-4o"),
    ModelRules("gpt", (4, 0), _OPENAI_PROFILES, max_output=4_096, variant="gpt-4-turbo"),
    ModelRules("gpt", (4, 0), _OPENAI_PROFILES, max_output=8_192),
    ModelRules("gpt", (0, 0), _OPENAI_PROFILES, max_output=4_096),
    ModelRules("o", (0, 0), _OPENAI_PROFILES, max_output=100_000),
)


@lru_cache(4096)
def rules_for(model: str, otherwise: Family | None = None) -> ModelRules | None:
    """Return a model's row. A name that shows no family gets the newest row of the family `otherwise`, if any."""
    name = model.lower()
    family, version = _identify(name) or (otherwise, families.CURRENT)
    return next((row for row in TABLE if row.family == family and row.since <= version and row.variant in name), None)


def _identify(name: str) -> tuple[Family, tuple[int, int]] | None:
    if families.is_claude(name):
        return "claude", families.claude_version(name)
    if "gemini" in name:
        return "gemini", families.gemini_version(name)
    if version := families.gpt_version(name):
        return "gpt", version
    return ("o", families.CURRENT) if families.is_openai_model(name) else None
