"""Reads and edits the parts that a whole chat completion and a stream's chunk have in common."""

from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object, as_objects, as_text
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
    """Remove the tool calls of an answer that a filter has ended. A model writes them after its text."""
    message.pop("tool_calls", None)
    message.pop("function_call", None)
