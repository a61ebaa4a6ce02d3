"""The interface for replaying a cached answer, and strict helpers that raise NotReplayable instead of losing data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from gateway.model.usage import Usage
from gateway.wire.json import Document, decode_exact
from gateway.wire.request import ParsedRequest
from gateway.wire.sse import SseParser

_SLICE = 64 * 1024
_KEEP_ALIVES = ("ping", "keepalive")


class NotReplayable(Exception):
    """The reply holds something that would be lost between a stream and a whole reply, so it is not cached."""


class Replay(ABC):
    """Converts one format's answers between their streamed and whole forms. Any method may raise NotReplayable."""

    @abstractmethod
    def assemble(self, events: Iterator[Document], usage: Usage) -> Document:
        """Build the whole reply from a stream's events. `usage` stands in if the stream reported none."""

    @abstractmethod
    def as_stream(self, reply: Document, request: ParsedRequest) -> bytes:
        """Encode a stored reply as the stream that answers `request`."""

    @abstractmethod
    def finish_reasons(self, reply: Document) -> list[Any]:
        """Return why each choice ended."""

    def as_reply(self, raw: bytes, request: ParsedRequest) -> bytes:
        """Return a stored reply as the unstreamed answer to `request`."""
        return raw

    def parse_events(self, raw: bytes) -> Iterator[Document]:
        """Yield a recorded stream's events, without its keep-alives."""
        parser = SseParser()
        for start in range(0, len(raw), _SLICE):
            for name, data in parser.feed(raw[start : start + _SLICE]):
                if data != b"[DONE]" and name.decode("latin-1") not in _KEEP_ALIVES:
                    event = decode(data)
                    if event.get("type") not in _KEEP_ALIVES:
                        yield event


class TextPieces(list[str]):
    """The pieces of a streamed string. Joining them only once keeps the time linear."""


def append_text(holder: Document, name: str, piece: Any) -> None:
    so_far = holder.get(name)
    require(type(piece) is str and (so_far is None or type(so_far) in (str, TextPieces)))
    if type(so_far) is not TextPieces:
        so_far = holder[name] = TextPieces([so_far or ""])
    so_far.append(piece)


def join_texts(holder: Document) -> Document:
    """Return a copy in which the fields that `append_text` built are strings."""
    return {name: "".join(value) if type(value) is TextPieces else value for name, value in holder.items()}


def set_once(holder: Document, name: str, value: Any) -> None:
    """Set a field whose meaning is unknown.

    A second value is refused, since it might add to the first or replace it.
    """
    if value in (None, "", [], {}):
        holder.setdefault(name, value)
    else:
        require(holder.get(name) in (None, "", [], {}))
        holder[name] = value


def set_latest(holder: Document, name: str, value: Any) -> None:
    """Set a field that each event repeats, keeping the last value that is not empty."""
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
