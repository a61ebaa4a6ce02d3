"""Remembers what a Responses stream has sent, so that the gateway can write its closing events after a stop."""

from collections.abc import Iterator

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object, as_objects, as_text
from gateway.wire.openai.usage import write_usage
from gateway.wire.reply import UnusableReply
from gateway.wire.responses.reply import is_text, set_text
from gateway.wire.sse import MAX_EVENT_BYTES

_PLACE = ("item_id", "output_index", "content_index")


class Transcript:
    """The items, parts and text that a stream has sent so far."""

    def __init__(self) -> None:
        self._response: Document = {}
        self._items: list[Document] = []
        self._item: Document = {}
        self._parts: list[Document] = []
        self._text: list[str] = []
        self._annotations: list[Document] = []
        self._logprobs: list[Document] = []
        self._size = 0

    @property
    def open_texts(self) -> list[str]:
        """The text that has been sent of the part under way. The list is empty if that part has had no delta."""
        return ["".join(self._text)] if self._text else []

    @property
    def closed_texts(self) -> list[str]:
        """The text that was sent for each finished text part of the item under way."""
        return [as_text(part.get("text")) for part in self._parts if is_text(part)]

    def note(self, event: Document, text: str, size: int) -> None:
        """Remember an event as it is sent. `text` is its answer text, and `size` its length in bytes."""
        match event.get("type"):
            case "response.output_text.delta":
                self._text.append(text)
                self._logprobs += as_objects(event.get("logprobs"))
                size = size if event.get("logprobs") else len(text)
            case "response.output_text.annotation.added":
                self._annotations.append(as_object(event.get("annotation")))
            case "response.content_part.done":
                self._parts.append(as_object(event.get("part")))
                self._text, self._annotations, self._logprobs = [], [], []
            case "response.output_item.added":
                self._item, self._parts, self._text = as_object(event.get("item")), [], []
            case "response.output_item.done":
                self._items.append(as_object(event.get("item")))
            case "response.created" | "response.in_progress":
                self._response = as_object(event.get("response"))
            case _:
                return
        self._size += size
        if self._size > 2 * MAX_EVENT_BYTES:  # Closing events repeat the text, so it is counted more than once.
            raise UnusableReply(f"sent an answer of more than {2 * MAX_EVENT_BYTES >> 20} MiB")

    def closing_events(self, last_delta: Document, usage: Usage) -> Iterator[Document]:
        """Yield the events that close the part, the item and the response, each repeating the text so far."""
        place = {name: last_delta[name] for name in _PLACE if name in last_delta}
        text = "".join(self._text)
        part: Document = {
            "type": "output_text",
            "annotations": self._annotations,
            "logprobs": self._logprobs,
            "text": text,
        }
        set_text(part, text)
        item = {"id": place.get("item_id"), "type": "message", "role": "assistant", **self._item}
        item |= {"status": "completed", "content": [*self._parts, part]}
        counts = write_usage(usage, "input_tokens", "output_tokens")
        response = {**self._response, "status": "completed", "output": [*self._items, item], "usage": counts}
        yield {"type": "response.output_text.done", **place, "text": text, "logprobs": part["logprobs"]}
        yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": place.get("output_index"), "item": item}
        yield {"type": "response.completed", "response": response}
