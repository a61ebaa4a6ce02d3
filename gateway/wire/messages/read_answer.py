from collections.abc import Iterator

from gateway.model.answer import AnswerEvent, CallStart, Delta, Finish, FinishReason
from gateway.model.prompt import Signed
from gateway.wire.documents import Document, as_object, as_objects, as_text, dump
from gateway.wire.reading import UnusableReply
from gateway.wire.translate.sides import AnswerReader

# Converse shares these words, and adds some.
_REASONS: dict[str, FinishReason] = {
    "stop_sequence": "stop_sequence",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "compaction": "length",
    "server_timeout": "length",
    "refusal": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}
_UNUSABLE = ("schema_enforcement_failed", "malformed_model_output", "malformed_tool_use")


def finish_of(reason: str, stop_sequence: str = "") -> Finish:
    if reason in _UNUSABLE:
        raise UnusableReply(f"ended its answer with {reason}")
    return Finish(_REASONS.get(reason, "stop"), stop_sequence or None)


class MessagesAnswerReader(AnswerReader):
    def __init__(self) -> None:
        self._block: Document = {}
        self._thinking: list[str] = []
        self._signature = ""
        self._has_arguments = False

    def whole(self, reply: Document) -> Iterator[AnswerEvent]:
        for block in as_objects(reply["content"]):
            yield from self._start(block)
            yield from self.rest()
        yield finish_of(as_text(reply.get("stop_reason")), as_text(reply.get("stop_sequence")))

    def event(self, name: bytes, document: Document) -> Iterator[AnswerEvent]:
        delta = as_object(document.get("delta"))
        match document.get("type"):
            case "content_block_delta":
                yield from self._extend(delta)
            case "content_block_start":
                yield from self.rest()
                yield from self._start(as_object(document.get("content_block")))
            case "content_block_stop":
                yield from self.rest()
            case "message_delta" if delta.get("stop_reason"):
                yield finish_of(as_text(delta["stop_reason"]), as_text(delta.get("stop_sequence")))

    def rest(self) -> Iterator[AnswerEvent]:
        block, self._block = self._block, {}
        match block.get("type"):
            case "thinking" if self._signature:
                yield Signed({"type": "thinking", "thinking": "".join(self._thinking), "signature": self._signature})
            case "redacted_thinking":
                yield Signed(block)
            case "tool_use" if not self._has_arguments:
                yield Delta("call", dump(block.get("input") or {}).decode())

    def _start(self, block: Document) -> Iterator[AnswerEvent]:
        """The provider's own tools, and their results, are its own affair."""
        self._block, self._thinking, self._signature, self._has_arguments = block, [], "", False
        if block.get("type") == "tool_use":
            yield CallStart(as_text(block.get("id")), as_text(block.get("name")))
        elif block.get("type") in ("text", "thinking"):
            yield from self._extend(block)

    def _extend(self, delta: Document) -> Iterator[AnswerEvent]:
        self._signature += as_text(delta.get("signature"))
        if text := as_text(delta.get("text")):
            yield Delta("text", text)
        elif text := as_text(delta.get("thinking")):
            self._thinking.append(text)
            yield Delta("thought", text)
        elif (text := as_text(delta.get("partial_json"))) and self._block.get("type") == "tool_use":
            self._has_arguments = True
            yield Delta("call", text)
