"""Reads and edits the parts that a whole chat completion and a stream's chunk have in common."""

from typing import Any, Literal

import msgspec

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object, as_objects, as_text, decoder_for
from gateway.wire.openai.usage import read_usage
from gateway.wire.reply import ReportedError


def usage_of(reply: Document) -> Usage | None:
    usage = reply.get("usage") or as_object(reply.get("x_groq")).get("usage")
    return read_usage(usage, "prompt_tokens", "completion_tokens") if usage else None


def raise_if_failed(choice: Document) -> None:
    """Raise ReportedError for a choice that has an error, or a finish reason that stands for one."""
    if choice.get("error"):
        raise ReportedError(choice)
    if (reason := choice.get("finish_reason")) in ("error", "abort", "insufficient_system_resource"):
        raise ReportedError({"error": {"message": f"The answer ended with finish_reason {reason}", "code": reason}})


def answer_text(content: Any) -> str:
    """Return the text of a message's content. Mistral's can be a list of parts, with thinking among them."""
    if type(content) is str:
        return content
    return "".join(as_text(part.get("text")) for part in as_objects(content) if part.get("type") == "text")


def with_answer_text(content: Any, text: str) -> Any:
    """Return the content with its text replaced, and any other parts kept."""
    if type(content) is not list:
        return text
    others = [part for part in as_objects(content) if part.get("type") != "text"]
    return [*others, {"type": "text", "text": text}] if text else others


def drop_tool_calls(message: Document) -> None:
    """Remove the calls of an answer that a filter has ended. A model writes them after its text."""
    message.pop("tool_calls", None)
    message.pop("function_call", None)


class _PlainDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str
    role: str | None = None


class _PlainChoice(msgspec.Struct, gc=False):
    delta: _PlainDelta
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class _PlainChunk(msgspec.Struct, gc=False):
    """A chunk that holds a little text and nothing else, as most do. Decoding fails for any other chunk."""

    choices: tuple[_PlainChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    service_tier: str | None = None
    usage: None = None
    x_groq: None = None
    error: None = None


_decode = decoder_for(_PlainChunk)


def plain_text(data: bytes, service_tier: str | None) -> str | None:
    """Return a chunk's text, or None if the chunk says anything else that the gateway reads."""
    try:
        chunk = _decode(data)
    except (ValueError, RecursionError):
        return None
    return chunk.choices[0].delta.content if chunk.service_tier in (None, service_tier) else None
