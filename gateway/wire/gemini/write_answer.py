from functools import cached_property

from gateway.model.answer import Answer, Block
from gateway.model.usage import Usage
from gateway.wire.documents import Document, dump
from gateway.wire.gemini.api import Gemini
from gateway.wire.gemini.fields import write_usage
from gateway.wire.gemini.framing import chunk
from gateway.wire.translate import arguments
from gateway.wire.translate.seals import in_standard_alphabet
from gateway.wire.translate.sides import AnswerWriter

_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}


class GeminiAnswerWriter(AnswerWriter):
    hides_thoughts = True
    _is_first = True

    def whole(self, answer: Answer, usage: Usage) -> Document:
        parts = [part for block in answer.blocks if (part := self._part(block))]
        return self._last(parts, answer, usage)

    def opening(self) -> None:
        """The format has no opening event."""

    def begin(self, block: Block) -> None:
        """Nor does it mark the start of a block."""

    def extend(self, block: Block, text: str) -> None:
        if block.kind != "call":
            self._send(self._response([_text(block, text)]))

    def close(self, block: Block) -> None:
        if block.kind == "call" and (part := self._part(block)):
            self._send(self._response([part]))

    def ending(self, answer: Answer, usage: Usage) -> None:
        self._send(self._last([], answer, usage))
        if self._as_array:
            self.send(b"]")

    @property
    def _as_array(self) -> bool:
        return isinstance(self.api, Gemini) and self.api.as_array

    @cached_property
    def _id(self) -> str:
        return self.reading.id or self.crossing.request_id

    def _part(self, block: Block) -> Document | None:
        if block.kind != "call":
            return _text(block, block.text)
        if block.cut_short:  # Google's SDK would run it
            return None
        call = {"id": block.call_id, "name": block.name, "args": arguments.for_caller(block)}
        # Even an empty seal tells a later call to Gemini that this one needs a placeholder.
        seal = block.seal or self.crossing.issuer.seal([])
        return {"functionCall": call, "thoughtSignature": in_standard_alphabet(seal)}

    def _last(self, parts: list[Document], answer: Answer, usage: Usage) -> Document:
        if not parts or (answer.seal and "thoughtSignature" in parts[-1]):
            parts.append({"text": ""})
        if answer.seal:
            parts[-1]["thoughtSignature"] = in_standard_alphabet(answer.seal)
        response = self._response(parts)
        response["candidates"][0]["finishReason"] = _REASONS.get(answer.finish.reason, "STOP")
        return response | {"usageMetadata": write_usage(usage)}

    def _response(self, parts: list[Document]) -> Document:
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}],
            "modelVersion": self.model,
            "responseId": self._id,
        }

    def _send(self, response: Document) -> None:
        self.send(chunk(dump(response), as_array=self._as_array, first=self._is_first))
        self._is_first = False


def _text(block: Block, text: str) -> Document:
    return {"text": text, "thought": True} if block.kind == "thought" else {"text": text}
