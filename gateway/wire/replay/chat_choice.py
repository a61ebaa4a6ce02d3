"""One choice of a chat stream, put together from its deltas."""

from typing import Any

from gateway.wire.documents import Document
from gateway.wire.replay.base import (
    an_index,
    an_object,
    append_text,
    join_texts,
    objects,
    require,
    set_latest,
    set_once,
    without,
)

TEXTS = ("reasoning_content", "reasoning", "content", "refusal")
_REPEATED = ("role", "channel")
_CALLED = ("function", "custom")


class Choice:
    def __init__(self) -> None:
        self._fields: Document = {}
        self._message: Document = {"role": "assistant", "content": None}
        self._calls: dict[int, Document] = {}
        self._thoughts: list[Document] = []

    def add(self, choice: Document) -> None:
        for name, value in choice.items():
            if name == "delta":
                for field, piece in an_object(value or {}).items():
                    self._add_to_message(field, piece)
            elif name == "logprobs" and value:
                self._add_logprobs(an_object(value))
            elif name == "text" and value:  # Together repeats the content
                append_text(self._fields, name, value)
            elif type(value) is list:
                set_once(self._fields, name, value)
            else:
                set_latest(self._fields, name, value)

    def whole(self, index: int) -> Document:
        message = join_texts(self._message)
        if self._calls:
            message["tool_calls"] = [_joined(self._calls[position]) for position in sorted(self._calls)]
        if self._thoughts:
            message["reasoning_details"] = [join_texts(thought) for thought in self._thoughts]
        if message.get("function_call"):
            message["function_call"] = join_texts(message["function_call"])
        return {"index": index, "message": message, **without(join_texts(self._fields), "index")}

    def _add_to_message(self, name: str, value: Any) -> None:
        message = self._message
        if name in TEXTS and value is not None:
            append_text(message, name, value)
        elif not value or name in _REPEATED:
            set_latest(message, name, value)
        elif name == "tool_calls":
            for call in objects(value):
                self._add_to_call(call)
        elif name == "function_call":
            _add_to_function(message, name, value)
        elif name == "reasoning_details":
            for thought in objects(value):
                self._add_thought(thought)
        elif name == "annotations":
            message[name] = objects(message.get(name)) + objects(value)
        else:
            set_once(message, name, value)

    def _add_to_call(self, piece: Document) -> None:
        # Google's endpoint sends whole calls, with no index.
        require("index" in piece or "id" in piece)
        call = self._calls.setdefault(an_index(piece.get("index", len(self._calls))), {})
        for name, value in without(piece, "index").items():
            if name in _CALLED and value:
                _add_to_function(call, name, value)
            elif name not in ("id", "type") or call.get(name) != value:
                set_once(call, name, value)

    def _add_thought(self, piece: Document) -> None:
        last = self._thoughts[-1] if self._thoughts else {}
        is_text = piece.get("type") in ("reasoning.text", "reasoning.summary")
        if not is_text or any(last.get(name) != piece.get(name) for name in ("type", "index")):
            self._thoughts.append(last := {})
        for name, value in piece.items():
            if name in ("text", "summary") and value:
                append_text(last, name, value)
            elif name not in last or last[name] != value:
                set_once(last, name, value)

    def _add_logprobs(self, logprobs: Document) -> None:
        so_far = self._fields["logprobs"] = an_object(self._fields.get("logprobs") or {})
        for name, entries in logprobs.items():
            require(entries is None or type(entries) is list)
            if so_far.get(name) is None:
                so_far[name] = entries
            else:
                so_far[name] += entries or ()


def _add_to_function(holder: Document, field: str, piece: Any) -> None:
    function = holder[field] = holder.get(field) or {}
    for name, value in an_object(piece).items():
        if name in ("arguments", "input") and value is not None:
            append_text(function, name, value)
        else:
            set_once(function, name, value)


def _joined(call: Document) -> Document:
    return {name: join_texts(value) if name in _CALLED and value else value for name, value in call.items()}
