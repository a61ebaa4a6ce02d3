"""Replays Gemini answers."""

from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, as_object, encode_exact
from gateway.wire.replay.base import (
    Replay,
    an_index,
    an_object,
    append_text,
    decode,
    join_texts,
    objects,
    require,
    set_latest,
    set_once,
    without,
)
from gateway.wire.request import ParsedRequest
from gateway.wire.sse import json_event

_SNAPSHOTS = ("index", "finishReason", "finishMessage", "safetyRatings", "avgLogprobs", "tokenCount")
_OF_TEXT = frozenset({"text", "thought", "thoughtSignature"})


class GeminiReplay(Replay):
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        reply: Document = {}
        candidates: dict[int, Document] = {}
        for event in events:
            for piece in objects(event.pop("candidates", None)):
                _add(candidates.setdefault(an_index(piece.get("index", 0)), {}), piece)
            for name, value in event.items():
                set_latest(reply, name, value)
        for candidate in candidates.values():
            if parts := candidate.get("content", {}).get("parts"):
                parts[:] = map(join_texts, parts)
        return {"candidates": [candidates[index] for index in sorted(candidates)], **reply}

    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        """Send the reply as one event, since every event of a stream has the form of a whole reply."""
        return json_event(reply)

    def finish_reasons(self, reply: Document) -> list[Any]:
        return [candidate.get("finishReason") for candidate in objects(reply.get("candidates"))]


class GeminiArrayReplay(GeminiReplay):
    """Replays a stream that was asked for without `alt=sse`, and so is one JSON array."""

    def parse_events(self, raw: bytes) -> Iterator[Document]:
        return iter(objects(decode(b'{"events":%b}' % raw)["events"]))

    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        return encode_exact([reply])


def _add(candidate: Document, piece: Document) -> None:
    for name, value in piece.items():
        if name == "content":
            content = candidate.setdefault(name, {})
            for part in objects(an_object(value).get("parts")):
                _add_part(content.setdefault("parts", []), part)
            content |= without(value, "parts")
        else:
            (set_latest if name in _SNAPSHOTS else set_once)(candidate, name, value)


def _add_part(parts: list[Document], part: Document) -> None:
    require(as_object(part.get("functionCall")).keys().isdisjoint(("partialArgs", "willContinue")))
    last = parts[-1] if parts else {}
    if part == {"text": ""} and parts:
        return
    # Neighbouring texts are joined, except after one that has a signature.
    both_text = all("text" in one and one.keys() <= _OF_TEXT for one in (last, part))
    if both_text and last.get("thought") == part.get("thought") and "thoughtSignature" not in last:
        append_text(last, "text", part["text"])
        last |= without(part, "text")
    else:
        parts.append(part)
