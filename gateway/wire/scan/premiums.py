"""Finds what a body asks for that has a dearer price, in any format."""

import re

from gateway.wire.body import Body
from gateway.wire.json import Fields, as_object, as_text

_TIER_FIELDS = frozenset({"service_tier", "serviceTier", "speed"})
_MODALITY_FIELDS = ("responseModalities", "response_modalities")
# Any `ttl` but Anthropic's and OpenAI's default, or an escape that could spell one of that key's letters.
_LONG_TTL = re.compile(rb'"ttl"(?!\s*+:\s*+"(?:5m|30m)")').search
_ESCAPED_TTL_LETTER = re.compile(rb"\\u00(?:74|6[cC])").search


def asked_tiers(fields: Fields) -> list[str]:
    """All of them, since each provider obeys its own field. Google also takes the names of its enum."""
    if _TIER_FIELDS.isdisjoint(fields):
        return []
    return [as_text(fields[name]).lower().removeprefix("service_tier_") for name in _TIER_FIELDS if name in fields]


def may_ask_for_long_cache(body: Body) -> bool:
    """A cache breakpoint can stand almost anywhere in a request, so this searches its bytes."""
    return bool(_LONG_TTL(body.raw) or _ESCAPED_TTL_LETTER(body.raw))


def asks_for_media(fields: Fields) -> bool:
    if "modalities" in fields:
        return True
    if not (config := fields.get("generationConfig") or fields.get("generation_config")):
        return False
    return any(as_object(config).get(name) not in (None, [], ["TEXT"]) for name in _MODALITY_FIELDS)
