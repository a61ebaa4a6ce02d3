from collections.abc import Iterator
from typing import Literal

from gateway.model.answer import AnswerEvent, Delta, Finish
from gateway.model.prompt import Signed
from gateway.wire.documents import Document, as_count, as_object, as_objects, as_text
from gateway.wire.translate.calls import CallQueue
from gateway.wire.translate.sides import AnswerReader

_DELTAS: dict[str, Literal["text", "thought"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "thought",
    "response.reasoning_text.delta": "thought",
}


class ResponsesAnswerReader(AnswerReader):
    def __init__(self) -> None:
        self._calls = CallQueue()
        self._streamed: set[tuple[int, str]] = set()  # some servers send an item's text only when it is done
        self._has_items = False
        self._refused = False

    def whole(self, reply: Document) -> Iterator[AnswerEvent]:
        if not self._has_items:
            for index, item in enumerate(as_objects(reply.get("output"))):
                yield from self._item_done(index, item)
        yield from self._calls.rest()
        reason = as_object(reply.get("incomplete_details")).get("reason")
        if self._refused or reason == "content_filter":
            yield Finish("content_filter")
        else:
            yield Finish("length" if reason or reply.get("status") == "incomplete" else "stop")

    def event(self, name: bytes, document: Document) -> Iterator[AnswerEvent]:
        kind, index = as_text(document.get("type")), as_count(document.get("output_index"))
        item, delta = as_object(document.get("item")), as_text(document.get("delta"))
        if delta and kind in _DELTAS:
            self._streamed.add((index, _DELTAS[kind]))
            yield from self._calls.after_calls(Delta(_DELTAS[kind], delta))
        elif kind == "response.reasoning_summary_part.added" and document.get("summary_index"):
            yield from self._calls.after_calls(Delta("thought", "\n\n"))
        elif kind == "response.function_call_arguments.delta":
            yield from self._calls.add(index, "", "", delta)
        elif kind == "response.output_item.added" and item.get("type") == "function_call":
            yield from self._calls.add(index, as_text(item.get("call_id")), as_text(item.get("name")), "")
        elif kind == "response.output_item.done":
            self._has_items = True
            yield from self._item_done(index, item)
        elif kind in ("response.completed", "response.incomplete"):
            yield from self.whole(as_object(document.get("response")))

    def _item_done(self, index: int, item: Document) -> Iterator[AnswerEvent]:
        content = as_objects(item.get("content"))
        match item.get("type"):
            case "message":
                self._refused |= any(part.get("type") == "refusal" for part in content)
                text = "".join(as_text(part.get("text") or part.get("refusal")) for part in content)
                if (index, "text") not in self._streamed:
                    yield from self._calls.after_calls(Delta("text", text))
            case "reasoning":
                text = "\n\n".join(as_text(part.get("text")) for part in as_objects(item.get("summary")) or content)
                if (index, "thought") not in self._streamed:
                    yield from self._calls.after_calls(Delta("thought", text))
                if item.get("encrypted_content"):
                    yield Signed({name: item[name] for name in ("id", "summary", "encrypted_content") if name in item})
            case "function_call":
                arguments = "" if self._calls.has_arguments(index) else as_text(item.get("arguments"))
                yield from self._calls.add(index, as_text(item.get("call_id")), as_text(item.get("name")), arguments)
