"""Finds the input that a request names but does not contain, in any format."""

from typing import Any

from gateway.wire.documents import Document, as_object, as_objects

_HELD_CONTEXT_FIELDS = (
    "previous_response_id",
    "conversation",
    "prompt",
    "container",
    "cachedContent",
    "cached_content",
)
_REFERENCES = frozenset({"file_id", "file_url", "document_url", "fileUri", "file_uri"})
# A tool's arguments and results are the application's own data, whatever their field names.
_OPAQUE = frozenset({"args", "response", "input"})


def held_context(fields: Document) -> str | None:
    """The field that has the provider read input which is not in the body."""
    for name in _HELD_CONTEXT_FIELDS:
        if fields.get(name):
            return name
    turns = fields.get("input")
    if any(turn.get("type") == "item_reference" or turn.keys() <= {"id", "type"} for turn in as_objects(turns)):
        return "item_reference"
    pending: list[Any] = [turns, fields.get("messages"), fields.get("contents")]
    while pending:
        if type(value := pending.pop()) is list:
            pending += value
        elif type(value) is dict:
            if found := next((name for name in _REFERENCES & value.keys() if value[name]), None):
                return found
            if value.get("type") == "document" and as_object(value.get("source")).get("type") == "url":
                return "document"
            if as_object(value.get("audio")).get("id"):
                return "audio"
            pending += [item for name, item in value.items() if name not in _OPAQUE]
    return None
