"""Replays Responses answers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_text, encode_exact
from gateway.wire.replay.base import Replay, an_object, decode, objects, require
from gateway.wire.request import ParsedRequest
from gateway.wire.responses.reply import finish_reason_of, is_text
from gateway.wire.sse import typed_event

Events: TypeAlias = Iterator[tuple[str, Document]]

# A response repeats these from its request. They are not in the cache key, so stored ones may be someone else's.
_ECHOED = ("user", "safety_identifier", "metadata", "prompt_cache_key", "prompt_cache_retention")
# By the type of an item or a part: the name of its events, and the field that they fill.
_CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("reasoning_text", "text"),
    "summary_text": ("reasoning_summary_text", "text"),
}
_PART_EVENTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class ResponsesReplay(Replay):
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        """Take the whole response from the last event, and check that it holds all that was streamed."""
        last: Document = {}
        items, pieces = 0, []
        for last in events:
            kind = as_text(last.get("type"))
            require(kind.startswith("response.") and "audio" not in kind)
            items += kind == "response.output_item.added"
            if kind == "response.output_text.delta":
                pieces.append(as_text(last.get("delta")))
        require(last.get("type") in ("response.completed", "response.incomplete"))
        response = an_object(last.get("response"))
        output = objects(response.get("output"))
        parts = (part for item in output if item.get("type") == "message" for part in objects(item.get("content")))
        text = "".join(as_text(part.get("text")) for part in parts if is_text(part))
        require(len(output) >= items and (not pieces or text == "".join(pieces)))
        return response

    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        events = enumerate(_events(reply | _echoes(reply, request)))
        return b"".join(typed_event(f"response.{kind}", sequence_number=n, **rest) for n, (kind, rest) in events)

    def as_reply(self, raw: bytes, request: ParsedRequest) -> bytes:
        reply = decode(raw)
        return encode_exact(reply | echoes) if (echoes := _echoes(reply, request)) else raw

    def finish_reasons(self, reply: Document) -> list[Any]:
        return [finish_reason_of(reply)]


def _echoes(reply: Document, request: ParsedRequest) -> Document:
    """Return this request's own values for the echoed fields in which the stored reply differs."""
    own = {name: request.body.fields.get(name) or ({} if name == "metadata" else None) for name in _ECHOED}
    if own["prompt_cache_retention"] is None:  # The provider fills in its default.
        del own["prompt_cache_retention"]
    return {name: value for name, value in own.items() if name in reply and (reply[name] or None) != (value or None)}


def _events(response: Document) -> Events:
    unknown = dict.fromkeys(response.keys() & {"usage", "incomplete_details", "completed_at"})
    opening: Document = {**response, **unknown, "status": "in_progress", "output": []}
    opening.pop("output_text", None)
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(objects(response.get("output"))):
        yield from _item_events(index, item)
    yield "incomplete" if response.get("status") == "incomplete" else "completed", {"response": response}


def _item_events(index: int, item: Document) -> Events:
    kind, place = as_text(item.get("type")), {"item_id": item.get("id"), "output_index": index}
    lists = [name for name in _PART_EVENTS if item.get(name)] if kind in ("message", "reasoning") else []
    empty: Document = item | {name: [] for name in lists} | ({"status": "in_progress"} if item.get("status") else {})
    if kind in _CALLS:
        event, field = _CALLS[kind]
        yield "output_item.added", {"output_index": index, "item": {**empty, field: ""}}
        yield f"{event}.delta", {**place, "delta": item.get(field)}
        yield f"{event}.done", {**place, "name": item.get("name"), field: item.get(field)}
    else:
        yield "output_item.added", {"output_index": index, "item": empty}
    for name in lists:
        for position, part in enumerate(objects(item[name])):
            yield from _part_events(_PART_EVENTS[name], {**place, f"{name}_index": position}, part)
    yield "output_item.done", {"output_index": index, "item": item}


def _part_events(part_event: str, place: Document, part: Document) -> Events:
    require(as_text(part.get("type")) in _PARTS)
    event, field = _PARTS[part["type"]]
    emptied: Document = {name: [] for name in ("annotations", "logprobs") if part.get(name)}
    logprobs = {"logprobs": part.get("logprobs") or []} if is_text(part) else {}
    yield f"{part_event}.added", {**place, "part": {**part, **emptied, field: ""}}
    yield f"{event}.delta", {**place, "delta": part.get(field), **logprobs}
    for position, note in enumerate(objects(part.get("annotations"))):
        yield "output_text.annotation.added", {**place, "annotation_index": position, "annotation": note}
    yield f"{event}.done", {**place, field: part.get(field), **logprobs}
    yield f"{part_event}.done", {**place, "part": part}
