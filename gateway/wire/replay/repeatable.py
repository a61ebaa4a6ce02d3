"""Whether asking again would only repeat the answer, in any format."""

from gateway.wire.documents import Document, as_object, as_objects
from gateway.wire.gemini.spelling import pick

_HELD_STATE = ("previous_response_id", "conversation", "container", "cachedContent", "cached_content")


def temperature_is_zero(api: str, fields: Document) -> bool:
    settings = as_object(pick(fields, "generationConfig")) if api == "gemini" else fields
    temperature = settings.get("temperature")
    return type(temperature) in (int, float) and temperature == 0


def names_held_state(fields: Document) -> bool:
    """What a provider keeps can change or go, while the request stays the same."""
    if any(fields.get(name) is not None for name in _HELD_STATE) or type(fields.get("prompt")) is dict:
        return True
    return any(
        item.get("type") == "item_reference" or item.keys() == {"id"} for item in as_objects(fields.get("input"))
    )
