"""Whether asking again would only repeat the answer, in any format."""

from gateway.wire.documents import Document, as_object
from gateway.wire.gemini.spelling import pick
from gateway.wire.held_context import find_references

# An uploaded file never changes, so its id is as good a key as its content.
_CAN_CHANGE = ("audio", "cached_content", "container", "conversation", "item", "prompt", "search_store", "skill")


def temperature_is_zero(api: str, fields: Document) -> bool:
    settings = as_object(pick(fields, "generationConfig")) if api == "gemini" else fields
    temperature = settings.get("temperature")
    return type(temperature) in (int, float) and temperature == 0


def names_held_state(fields: Document) -> bool:
    """Whether the request names something that can change or go at the provider while the request stays the same."""
    if any(fields.get(name) is not None for name in ("previous_response_id", "container", "thread")):
        return True
    return any(reference.kind in _CAN_CHANGE for reference in find_references(fields))
