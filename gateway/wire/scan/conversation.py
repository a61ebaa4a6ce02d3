"""What stays the same from one turn of a conversation to the next, in any format."""

from gateway.wire.gemini.spelling import repeated
from gateway.wire.json import Fields, as_object, as_objects, as_text


def first_user_text(fields: Fields) -> str:
    turns = fields.get("messages") or fields.get("input")
    if turns is None:
        first = next((turn for turn in repeated(fields.get("contents")) if turn.get("role") != "model"), {})
        return "".join(as_text(part.get("text")) for part in repeated(first.get("parts")))
    if type(turns) is str:
        return turns
    for turn in as_objects(turns):
        if turn.get("role") == "user":
            content = turn.get("content")
            return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))
    return ""


def end_user(fields: Fields) -> str | None:
    user = fields.get("user") or fields.get("safety_identifier") or as_object(fields.get("metadata")).get("user_id")
    return str(user) if type(user) in (str, int) and user != "" else None
