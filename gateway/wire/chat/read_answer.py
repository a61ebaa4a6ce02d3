from collections.abc import Iterator
from typing import Any, NamedTuple

from gateway.model.answer import AnswerEvent, Delta, Finish, FinishReason
from gateway.model.prompt import Media, Signed
from gateway.wire.chat.fields import answer_text
from gateway.wire.documents import Document, as_count, as_object, as_objects, as_text, dump
from gateway.wire.translate.calls import CallQueue
from gateway.wire.translate.sides import AnswerReader

_REASONS: dict[str, FinishReason] = {"length": "length", "model_length": "length", "content_filter": "content_filter"}


class _Key(NamedTuple):
    position: int
    id: str
    earlier: int = 0  # calls at this position that had no id to tell them apart


class ChatAnswerReader(AnswerReader):
    def __init__(self) -> None:
        self._calls = CallQueue()
        self._keys: dict[int, _Key] = {}  # of the latest call at each index
        self._bare_name: dict[int, str] = {}  # one that came at that index, and no arguments since
        self._thoughts: list[str] = []
        self._details: list[Document] = []
        self._refused = False

    def whole(self, reply: Document) -> Iterator[AnswerEvent]:
        choice = as_objects(reply["choices"])[0]
        message = as_object(choice.get("message"))
        calls = [{**call, "index": index} for index, call in enumerate(as_objects(message.get("tool_calls")))]
        yield from self._read({**message, "tool_calls": calls}, choice.get("finish_reason") or "stop")

    def event(self, name: bytes, document: Document) -> Iterator[AnswerEvent]:
        for choice in as_objects(document.get("choices")):
            if not choice.get("index"):
                yield from self._read(as_object(choice.get("delta")), choice.get("finish_reason"))

    def rest(self) -> Iterator[AnswerEvent]:
        return self._calls.rest()

    def _read(self, delta: Document, reason: Any) -> Iterator[AnswerEvent]:
        if thought := as_text(delta.get("reasoning_content")):
            self._thoughts.append(thought)
        if thought := thought or as_text(delta.get("reasoning")) or _thinking_parts(delta.get("content")):
            yield from self._calls.after_calls(Delta("thought", thought))
        for detail in as_objects(delta.get("reasoning_details")):
            self._note_detail(detail)
        refusal = as_text(delta.get("refusal"))
        self._refused |= bool(refusal)
        if text := answer_text(delta.get("content")) + refusal:
            yield from self._calls.after_calls(Delta("text", text))
        for image in as_objects(delta.get("images")):  # OpenRouter's
            yield Media("image/*", url=as_text(as_object(image.get("image_url")).get("url")))
        for call in as_objects(delta.get("tool_calls")):
            yield from self._read_call(call)
        if reason:
            yield from self.rest()
            yield Finish("content_filter" if self._refused else _REASONS.get(as_text(reason), "stop"))

    def _read_call(self, call: Document) -> Iterator[AnswerEvent]:
        # DeepSeek, OpenRouter and Google's endpoint each want their reasoning back beside the calls that it led to.
        signed = {
            "reasoning_content": "".join(self._thoughts),
            "reasoning_details": self._details,
            "extra_content": call.get("extra_content"),
        }
        if any(signed.values()):
            self._thoughts, self._details = [], []
            yield Signed({name: value for name, value in signed.items() if value})
        function, index = as_object(call.get("function")), as_count(call.get("index"))
        name, arguments = as_text(function.get("name")), function.get("arguments") or ""
        written = arguments if type(arguments) is str else dump(arguments).decode()
        call_id = as_text(call.get("id"))
        # Some servers give every call the same index, or none, and Google's may give no id either.
        key = self._keys.get(index)
        if key is None or (name and call_id):
            key = _Key(index, call_id)
        elif not key.id and self._begins_another(key, name := name or self._bare_name.get(index, ""), written):
            key = _Key(index, "", key.earlier + 1)
        self._keys[index], self._bare_name[index] = key, "" if written.strip() else name
        yield from self._calls.add(key, key.id, name, written)

    def _begins_another(self, key: _Key, name: str, arguments: str) -> bool:
        """The same name alone shows nothing, since some servers repeat it on every fragment."""
        if not name or not (latest := self._calls.name_of(key)):
            return False
        return name != latest or (arguments.lstrip().startswith("{") and self._calls.is_whole(key))

    def _note_detail(self, detail: Document) -> None:
        """A stream sends one entry in many pieces."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(as_text(detail.get("type")))
        if field and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = as_text(last.get(field)) + as_text(detail.get(field))
            last |= {name: value for name, value in detail.items() if value} | {field: text}
        else:
            self._details.append(detail)


def _thinking_parts(content: Any) -> str:
    return "".join(answer_text(part.get("thinking")) for part in as_objects(content) if part.get("type") == "thinking")
