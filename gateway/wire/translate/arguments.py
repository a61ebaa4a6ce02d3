"""A tool call's arguments, which OpenAI's formats hold as text and the others as an object."""

from gateway.model.answer import Block
from gateway.model.prompt import ToolCall
from gateway.wire.documents import Document, parse
from gateway.wire.reading import UnusableReply


def object_in(text: str) -> Document | None:
    raw = text.encode(errors="replace")
    try:
        value = parse(raw)
    except ValueError:
        return None
    return value if type(value) is dict else None


def for_provider(call: ToolCall) -> Document:
    """A model must be able to see its own earlier mistake."""
    value = object_in(call.arguments)
    return {"invalid_json": call.arguments} if value is None else value


def for_caller(call: Block) -> Document:
    """The finish reason tells the caller of a call that was cut short."""
    value = object_in(call.text)
    if value is None and not call.cut_short:
        raise UnusableReply("sent a tool call whose arguments are not a JSON object")
    return value or {}
