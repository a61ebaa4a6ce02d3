from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, decode_exact, encode_exact
from gateway.wire.request import ParsedRequest
from gateway.wire.sse import SseParser, encode_event

encode = encode_exact

_SLICE = 64 * 1024
_KEEP_ALIVES = ("ping", "keepalive")


class NotReplayable(Exception):
    """The reply holds something that would not survive the change of form."""


class Replay(ABC):
    """Each method may raise Unfaithful."""

    @abstractmethod
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        """`usage` is what was metered, for a stream that did not show it."""

    @abstractmethod
    def stream(self, reply: Document, request: ParsedRequest) -> bytes: ...

    @abstractmethod
    def endings(self, reply: Document) -> list[Any]:
        """Why each choice ended."""

    def whole(self, raw: bytes, request: ParsedRequest) -> bytes:
        return raw

    def events(self, raw: bytes) -> Iterator[Document]:
        parser = SseParser()
        for start in range(0, len(raw), _SLICE):
            for name, data in parser.feed(raw[start : start + _SLICE]):
                if data != b"[DONE]" and name.decode("latin-1") not in _KEEP_ALIVES:
                    event = decode(data)
                    if event.get("type") not in _KEEP_ALIVES:
                        yield event


class TextPieces(list[str]):
    """The pieces of a string. Joining them once keeps the time linear."""


def append_text(holder: Document, name: str, piece: Any) -> None:
    so_far = holder.get(name)
    require(type(piece) is str and (so_far is None or type(so_far) in (str, TextPieces)))
    if type(so_far) is not TextPieces:
        so_far = holder[name] = TextPieces([so_far or ""])
    so_far.append(piece)


def join_texts(holder: Document) -> Document:
    return {name: "".join(value) if type(value) is TextPieces else value for name, value in holder.items()}


def set_once(holder: Document, name: str, value: Any) -> None:
    """For a field that is not known: a second value might add to the first, or replace it."""
    if value in (None, "", [], {}):
        holder.setdefault(name, value)
    else:
        require(holder.get(name) in (None, "", [], {}))
        holder[name] = value


def set_latest(holder: Document, name: str, value: Any) -> None:
    if value or holder.get(name) is None:
        holder[name] = value


def require(condition: object) -> None:
    if not condition:
        raise NotReplayable


def an_object(value: Any) -> Document:
    if type(value) is not dict:
        raise NotReplayable
    return value


def objects(value: Any) -> list[Document]:
    require(value is None or type(value) is list)
    return [an_object(item) for item in value or ()]


def an_index(value: Any) -> int:
    if type(value) is not int:
        raise NotReplayable
    return value


def without(document: Document, *names: str) -> Document:
    return {name: value for name, value in document.items() if name not in names}


def decode(raw: bytes | str) -> Document:
    try:
        return an_object(decode_exact(raw))
    except (ValueError, RecursionError):
        raise NotReplayable from None


def typed_event(kind: str, fields: Document) -> bytes:
    return encode_event(kind.encode(), encode({"type": kind, **fields}))
