"""The parts that a whole reply and a stream's chunk have in common."""

from typing import Any

from gateway.model.usage import Usage
from gateway.wire.documents import Document, as_object, as_objects, as_text
from gateway.wire.openai_usage import read_usage
from gateway.wire.reading import ReportedError


def usage_of(reply: Document) -> Usage | None:
    usage = reply.get("usage") or as_object(reply.get("x_groq")).get("usage")
    return read_usage(usage, "prompt_tokens", "completion_tokens") if usage else None


def raise_if_failed(choice: Document) -> None:
    if choice.get("error"):
        raise ReportedError(choice)
    if (reason := choice.get("finish_reason")) in ("error", "abort", "insufficient_system_resource"):
        raise ReportedError({"error": {"message": f"The answer ended with finish_reason {reason}", "code": reason}})


def answer_text(content: Any) -> str:
    """Mistral's content can be a list of parts, with thinking among them."""
    if type(content) is str:
        return content
    return "".join(as_text(part.get("text")) for part in as_objects(content) if part.get("type") == "text")


def with_answer_text(content: Any, text: str) -> Any:
    if type(content) is not list:
        return text
    others = [part for part in as_objects(content) if part.get("type") != "text"]
    return [*others, {"type": "text", "text": text}] if text else others
