from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.documents import Document, as_object
from gateway.wire.replay.base import Replay, an_index, an_object, encode, objects, require, set_latest, without
from gateway.wire.replay.chat_choice import TEXTS, Choice
from gateway.wire.request import Request
from gateway.wire.sse import frame


class ChatReplay(Replay):
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        reply: Document = {}
        choices: defaultdict[int, Choice] = defaultdict(Choice)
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
            **without(reply, "obfuscation", "usage"),  # the first pads a chunk, to hide its length
            "object": "chat.completion",
            "choices": [choices[index].whole(index) for index in sorted(choices)],
            "usage": reply.get("usage") or as_object(reply.get("x_groq")).get("usage") or _usage(usage),
        }

    def stream(self, reply: Document, request: Request) -> bytes:
        opening = {**without(reply, "choices", "usage"), "object": "chat.completion.chunk"}
        envelope = {name: value for name, value in opening.items() if type(value) not in (dict, list)}
        pieces = [piece for pair in enumerate(objects(reply.get("choices"))) for piece in _pieces(*pair)]
        chunks = [{**(envelope if number else opening), "choices": [piece]} for number, piece in enumerate(pieces)]
        if request.wants_usage and reply.get("usage"):
            chunks.append({**envelope, "choices": [], "usage": reply["usage"]})
        return b"".join(frame(b"", encode(chunk)) for chunk in chunks) + b"data: [DONE]\n\n"

    def endings(self, reply: Document) -> list[Any]:
        return [choice.get("finish_reason") for choice in objects(reply.get("choices"))]


def _pieces(position: int, choice: Document) -> Iterator[Document]:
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
    # Clients look for the likes of `native_finish_reason` here.
    reasons = {name: value for name, value in choice.items() if name.endswith("_reason")}
    yield piece({}, **reasons)


def _usage(usage: Usage) -> Document:
    totals: Document = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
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
