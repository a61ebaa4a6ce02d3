from gateway.model.answer import Answer, Block
from gateway.model.usage import Usage
from gateway.wire.chat.read_prompt import SEAL_FIELD
from gateway.wire.documents import Document, dump
from gateway.wire.sse import frame
from gateway.wire.translate.media import as_url
from gateway.wire.translate.seals import join_id
from gateway.wire.translate.sides import AnswerWriter


class ChatAnswerWriter(AnswerWriter):
    carries_media = True
    _call_index = -1

    def whole(self, answer: Answer, usage: Usage) -> Document:
        def joined(kind: str) -> str:
            return "".join(block.text for block in answer.blocks if block.kind == kind)

        calls = [_call(block) for block in answer.blocks if block.kind == "call"]
        message: Document = {"role": "assistant", "content": joined("text") or (None if calls else ""), "refusal": None}
        message |= _present({"reasoning_content": joined("thought"), "tool_calls": calls}) | _extras(answer)
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(answer)}
        return {**self._envelope("chat.completion"), "choices": [choice], "usage": _usage(usage)}

    def opening(self) -> None:
        self._head = self._envelope("chat.completion.chunk")
        self._delta({"role": "assistant", "content": ""})

    def begin(self, block: Block) -> None:
        if block.kind == "call":
            self._call_index += 1
            self._delta({"tool_calls": [{"index": self._call_index, **_call(block)}]})

    def extend(self, block: Block, text: str) -> None:
        if block.kind == "call":
            self._delta({"tool_calls": [{"index": self._call_index, "function": {"arguments": text}}]})
        else:
            self._delta({"content" if block.kind == "text" else "reasoning_content": text})

    def close(self, block: Block) -> None:
        """Chat does not mark a block's end."""

    def ending(self, answer: Answer, usage: Usage) -> None:
        self._delta(_extras(answer), _reason(answer))
        if self.request.wants_usage:
            self.send(frame(b"", dump({**self._head, "choices": [], "usage": _usage(usage)})))
        self.send(b"data: [DONE]\n\n")

    def _envelope(self, kind: str) -> Document:
        reply_id = self.reading.id or f"chatcmpl-{self.crossing.new_id(-1)}"
        return {"id": reply_id, "object": kind, "created": self.crossing.created, "model": self.model}

    def _delta(self, delta: Document, reason: str | None = None) -> None:
        self.send(frame(b"", dump({**self._head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})))


def _call(block: Block) -> Document:
    function = {"name": block.name, "arguments": block.text}
    return {"id": join_id(block.call_id, block.seal), "type": "function", "function": function}


def _extras(answer: Answer) -> Document:
    images = [
        {"index": index, "type": "image_url", "image_url": {"url": as_url(image)}}
        for index, image in enumerate(answer.media)
    ]
    return _present({SEAL_FIELD: answer.seal, "images": images})


def _present(fields: Document) -> Document:
    return {name: value for name, value in fields.items() if value}


def _reason(answer: Answer) -> str:
    return "stop" if answer.finish.reason == "stop_sequence" else answer.finish.reason


def _usage(usage: Usage) -> Document:
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": cached,
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
