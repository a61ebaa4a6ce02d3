"""Finds what a body asks for that has a dearer price, in any format."""

from gateway.wire.documents import Document, as_object, as_text

_TIER_FIELDS = frozenset({"service_tier", "serviceTier", "speed"})
_MODALITY_FIELDS = ("responseModalities", "response_modalities")


def asked_tiers(fields: Document) -> list[str]:
    """All of them, since each provider obeys its own field. Google also takes the names of its enum."""
    if _TIER_FIELDS.isdisjoint(fields):
        return []
    return [as_text(fields[name]).lower().removeprefix("service_tier_") for name in _TIER_FIELDS if name in fields]


def asks_for_media(fields: Document) -> bool:
    if "modalities" in fields:
        return True
    if not (config := fields.get("generationConfig") or fields.get("generation_config")):
        return False
    return any(as_object(config).get(name) not in (None, [], ["TEXT"]) for name in _MODALITY_FIELDS)
