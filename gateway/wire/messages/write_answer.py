from gateway.model.answer import Answer, Block
from gateway.model.usage import Usage
from gateway.wire.documents import Document, dump
from gateway.wire.sse import frame
from gateway.wire.translate import arguments
from gateway.wire.translate.seals import join_id
from gateway.wire.translate.sides import AnswerWriter

_REASONS = {
    "stop": "end_turn",
    "stop_sequence": "stop_sequence",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_DELTAS = {
    "text": ("text_delta", "text"),
    "thought": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesAnswerWriter(AnswerWriter):
    seals_thoughts = True
    hides_thoughts = True
    _index = -1

    def whole(self, answer: Answer, usage: Usage) -> Document:
        return self._message(usage) | {"content": [_block(block) for block in answer.blocks]} | _stop(answer)

    def opening(self) -> None:
        self._event("message_start", message=self._message(self.reading.usage or Usage()))

    def begin(self, block: Block) -> None:
        self._index += 1
        self._event("content_block_start", index=self._index, content_block=_block(block))

    def extend(self, block: Block, text: str) -> None:
        kind, field = _DELTAS[block.kind]
        self._event("content_block_delta", index=self._index, delta={"type": kind, field: text})

    def close(self, block: Block) -> None:
        if block.kind == "thought":
            delta = {"type": "signature_delta", "signature": block.seal}
            self._event("content_block_delta", index=self._index, delta=delta)
        elif block.kind == "call":
            arguments.for_caller(block)  # a broken call must not pass for a whole one
        self._event("content_block_stop", index=self._index)

    def ending(self, answer: Answer, usage: Usage) -> None:
        self._event("message_delta", delta=_stop(answer), usage=_usage(usage))
        self._event("message_stop")

    def _message(self, usage: Usage) -> Document:
        return {
            "id": self.reading.id or f"msg_{self.crossing.new_id(-1)}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(usage),
        }

    def _event(self, kind: str, **fields: object) -> None:
        self.send(frame(kind.encode(), dump({"type": kind, **fields})))


def _block(block: Block) -> Document:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "thought":
        return {"type": "thinking", "thinking": block.text, "signature": block.seal}
    given = arguments.for_caller(block) if block.pieces else {}
    return {"type": "tool_use", "id": join_id(block.call_id, block.seal), "name": block.name, "input": given}


def _stop(answer: Answer) -> Document:
    return {"stop_reason": _REASONS[answer.finish.reason], "stop_sequence": answer.finish.stop_sequence}


def _usage(usage: Usage) -> Document:
    written: Document = {
        "input_tokens": max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens),
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "output_tokens": usage.output_tokens,
    }
    if usage.reasoning_tokens:
        written["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return written
