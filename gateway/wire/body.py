"""A caller's JSON body: parsed to be read, and passed on as the bytes that came, a few top-level fields aside."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec
import orjson

from gateway.model.errors import invalid
from gateway.wire.documents import Document

MAX_DEPTH = 256
MAX_CONTAINERS = 1_000_000
_PARSER_DEPTH = 1024

REMOVED: Final = object()

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_join = msgspec.json.Encoder().encode


class Body:
    __slots__ = ("_parts", "fields", "raw", "size")

    def __init__(self, raw: bytes) -> None:
        raw = raw.removeprefix(b"\xef\xbb\xbf")
        self.raw = raw
        self.size = len(raw)
        self.fields = _parse(raw)
        self._parts: dict[str, Any] = _split(raw)

    def patched(self, changes: Mapping[str, Any]) -> bytes:
        """Every other field keeps its place and its bytes, so that long numbers and key order survive."""
        parts = self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                parts.pop(name, None)
            else:
                parts[name] = value
        return _join(parts)


def _parse(raw: bytes) -> Document:
    if not raw or raw.isspace():
        raise invalid("The request has no body. Send a JSON object.")
    brackets = raw.count(b"{") + raw.count(b"[")
    if brackets > MAX_CONTAINERS:
        raise invalid(f"The body has more than {MAX_CONTAINERS:,} opening brackets. Send less in one call.")
    # The parser's own depth limit is fixed. Wrapping the body uses up the difference, so that it enforces ours.
    wraps = _PARSER_DEPTH - MAX_DEPTH if brackets > MAX_DEPTH else 0
    try:
        value = orjson.loads(b"".join((b"[" * wraps, raw, b"]" * wraps)) if wraps else raw)
    except orjson.JSONDecodeError as error:
        raise invalid(_explain(error.msg, max(0, error.pos - wraps))) from None
    for _ in range(wraps):
        value = value[0] if type(value) is list and len(value) == 1 else None
    if type(value) is not dict:
        raise invalid('The body must be one JSON object, such as {"model": …}.')
    return value


def _explain(fault: str, position: int) -> str:
    if "depth" in fault or "recursion" in fault:
        return f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it."
    if "UTF-8" in fault:
        return "The body is not UTF-8. Encode it as UTF-8, and if it is compressed, say so in Content-Encoding."
    if "surrogate" in fault:
        return (
            f"The body has half of a surrogate pair near character {position}, as happens when a string is cut "
            "in the middle of an emoji. Cut it at a whole character."
        )
    return f"The body is not valid JSON: {fault} at character {position}. Send one JSON object."
