"""Replays Chat Completions answers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object
from gateway.wire.openai.usage import write_totals
from gateway.wire.replay.base import (
    Replay,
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
from gateway.wire.request import ParsedRequest
from gateway.wire.sse import DONE_EVENT, json_event


class ChatReplay(Replay):
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        reply: Document = {}
        choices: defaultdict[int, ChoiceAssembler] = defaultdict(ChoiceAssembler)
        for chunk in events:
            for choice in objects(chunk.pop("choices", None)):
                choices[an_index(choice.get("index", 0))].add(choice)
            for name, value in chunk.items():
                if type(value) is dict and name != "usage":
                    value = as_object(reply.get(name)) | value
                elif type(value) is list and value:
                    require(not reply.get(name) or reply[name] == value)
                set_latest(reply, name, value)
        return {
            **without(reply, "obfuscation", "usage"),  # `obfuscation` only pads a chunk to hide its length.
            "object": "chat.completion",
            "choices": [choices[index].whole(index) for index in sorted(choices)],
            "usage": reply.get("usage") or as_object(reply.get("x_groq")).get("usage") or _usage(usage),
        }

    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        opening = {**without(reply, "choices", "usage"), "object": "chat.completion.chunk"}
        envelope = {name: value for name, value in opening.items() if type(value) not in (dict, list)}
        pieces = [piece for pair in enumerate(objects(reply.get("choices"))) for piece in _pieces(*pair)]
        chunks = [{**(envelope if number else opening), "choices": [piece]} for number, piece in enumerate(pieces)]
        if request.wants_usage and reply.get("usage"):
            chunks.append({**envelope, "choices": [], "usage": reply["usage"]})
        return b"".join(map(json_event, chunks)) + DONE_EVENT

    def finish_reasons(self, reply: Document) -> list[Any]:
        return [choice.get("finish_reason") for choice in objects(reply.get("choices"))]


def _pieces(position: int, choice: Document) -> Iterator[Document]:
    """Yield the deltas that stream one choice."""
    message = an_object(choice.get("message"))
    # Streamed audio has another encoding, and the SDKs cannot put a list of parts together.
    require(not message.get("audio") and type(message.get("content")) is not list)
    index = choice.get("index", position)

    def piece(delta: Document, /, **more: Any) -> Document:
        return {"index": index, "delta": delta, "finish_reason": None, **more}

    later = [name for name in (*TEXTS, "tool_calls") if message.get(name)]
    extras = without(choice, "index", "message", "logprobs", "finish_reason")
    yield piece({"role": "assistant", **without(message, *later)}, **extras)
    for name in later:
        if name != "tool_calls":
            yield piece({name: message[name]})
    if choice.get("logprobs"):
        yield piece({}, logprobs=choice["logprobs"])
    for number, call in enumerate(objects(message.get("tool_calls"))):
        yield piece({"tool_calls": [{**call, "index": number}]})
    # Clients look in the last chunk for fields such as `native_finish_reason`.
    reasons = {name: value for name, value in choice.items() if name.endswith("_reason")}
    yield piece({}, **reasons)


def _usage(usage: Usage) -> Document:
    totals = write_totals(usage)
    details = {
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "audio_tokens": usage.input_audio_tokens,
            "image_tokens": usage.input_image_tokens,
        },
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning_tokens,
            "audio_tokens": usage.output_audio_tokens,
            "image_tokens": usage.output_image_tokens,
        },
    }
    for name, counts in details.items():
        if used := {kind: count for kind, count in counts.items() if count}:
            totals[name] = used
    return totals


TEXTS = ("reasoning_content", "reasoning", "content", "refusal")
_REPEATED = ("role", "channel")
_CALLED = ("function", "custom")


class ChoiceAssembler:
    """Puts one choice of a stream together from its deltas."""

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
            elif name == "text" and value:  # Together AI repeats the content here.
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
