"""Replays Messages answers."""

from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object, encode_exact
from gateway.wire.replay.base import (
    NotReplayable,
    Replay,
    an_index,
    an_object,
    append_text,
    decode,
    join_texts,
    objects,
    require,
    without,
)
from gateway.wire.request import ParsedRequest
from gateway.wire.sse import typed_event

_TEXT_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")
_TOOL_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")


class MessagesReplay(Replay):
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        message: Document = {}
        blocks: dict[int, Document] = {}
        for event in events:
            match event.get("type"):
                case "message_start":
                    message = an_object(event.get("message"))
                    require(not message.get("content") and not blocks)
                case "content_block_start":
                    require(an_index(event.get("index")) not in blocks)
                    blocks[event["index"]] = an_object(event.get("content_block"))
                case "content_block_delta":
                    _add(an_object(blocks.get(an_index(event.get("index")))), an_object(event.get("delta")))
                case "message_delta":
                    counts = {name: n for name, n in as_object(event.get("usage")).items() if n is not None}
                    message |= an_object(event.get("delta")) | without(event, "type", "delta", "usage")
                    message["usage"] = as_object(message.get("usage")) | counts
                case "content_block_stop" | "message_stop":
                    pass
                case _:
                    raise NotReplayable
        require("role" in message)
        return {**message, "content": [_finished(blocks[index]) for index in sorted(blocks)]}

    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        ending = {name: reply[name] for name in _KNOWN_AT_THE_END if name in reply}
        usage = an_object(reply.get("usage"))
        # The opening event reports no output, because some clients add its count to the final one.
        opening = {**reply, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 0}}
        events = [typed_event("message_start", message=opening)]
        for index, block in enumerate(objects(reply.get("content"))):
            empty, deltas = _split(block)
            events.append(typed_event("content_block_start", index=index, content_block=empty))
            events += (typed_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            events.append(typed_event("content_block_stop", index=index))
        beside = {name: reply[name] for name in ("context_management",) if name in reply}
        events.append(typed_event("message_delta", delta=ending, usage=usage, **beside))
        return b"".join(events) + typed_event("message_stop")

    def finish_reasons(self, reply: Document) -> list[Any]:
        return [reply.get("stop_reason")]


def _add(block: Document, delta: Document) -> None:
    kind = str(delta.get("type"))
    require(len(delta) == 2)
    if name := _TEXT_DELTAS.get(kind):
        append_text(block, name, delta.get(name))
    elif kind == "signature_delta":
        block["signature"] = delta.get("signature")
    elif kind == "citations_delta":
        block["citations"] = [*objects(block.get("citations")), delta.get("citation")]
    else:
        raise NotReplayable


def _finished(block: Document) -> Document:
    block = join_texts(block)
    if written := block.pop("partial_json", None):
        block["input"] = decode(written)
    return block


def _split(block: Document) -> tuple[Document, list[Document]]:
    """Return a block as it starts, and the deltas that fill it."""
    kind = block.get("type")
    if kind == "text":
        cited = [{"type": "citations_delta", "citation": citation} for citation in objects(block.get("citations"))]
        empty = {**block, "text": "", **({"citations": []} if cited else {})}
        return empty, [*cited, {"type": "text_delta", "text": block.get("text")}]
    if kind == "thinking":
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in ("thinking", "signature") if block.get(name)]
        return block | {name: "" for name in ("thinking", "signature") if block.get(name)}, deltas
    if kind in _TOOL_CALLS:
        written = encode_exact(an_object(block.get("input"))).decode()
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": written}]
    return block, []
