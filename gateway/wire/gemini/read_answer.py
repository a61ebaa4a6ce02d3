from collections.abc import Iterator

from gateway.model.answer import AnswerEvent, CallStart, Delta, Finish
from gateway.model.prompt import Media, Signed
from gateway.wire.documents import Document, as_name, as_object, as_objects, as_text, dump
from gateway.wire.gemini.fields import block_reason, parts_of
from gateway.wire.reading import UnusableReply
from gateway.wire.translate.sides import AnswerReader

_UNUSABLE = frozenset(
    {"MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"}
    | {"MISSING_THOUGHT_SIGNATURE"}
)


class GeminiAnswerReader(AnswerReader):
    def whole(self, reply: Document) -> Iterator[AnswerEvent]:
        if block_reason(reply):
            yield Finish("content_filter")
        for candidate in as_objects(reply.get("candidates"))[:1]:
            for part in parts_of(candidate):
                yield from _read_part(part)
            if reason := as_name(candidate.get("finishReason")):
                yield _finish(reason)

    def event(self, name: bytes, document: Document) -> Iterator[AnswerEvent]:
        return self.whole(document)


def _read_part(part: Document) -> Iterator[AnswerEvent]:
    call, blob, text = as_object(part.get("functionCall")), as_object(part.get("inlineData")), as_text(part.get("text"))
    if text and part.get("thought"):
        yield Delta("thought", text)
    if (signature := as_text(part.get("thoughtSignature"))) and (call or "text" in part):
        yield Signed({"call" if call else "text": signature})
    if call:
        yield CallStart(as_text(call.get("id")), as_text(call.get("name")))
        yield Delta("call", dump(call.get("args") or {}).decode())
    elif text and not part.get("thought"):
        yield Delta("text", text)
    elif blob and not part.get("thought"):
        yield Media(as_text(blob.get("mimeType")), as_text(blob.get("data")))


def _finish(reason: str) -> Finish:
    if reason in _UNUSABLE:
        raise UnusableReply(f"ended its answer with {reason}")
    if reason in ("STOP", "FINISH_REASON_UNSPECIFIED"):
        return Finish("stop")
    # Google's many other reasons all say that it withheld the rest.
    return Finish("length" if reason in ("MAX_TOKENS", "CONTINUATION") else "content_filter")
