"""Parses a caller's JSON within stated limits, and says what is wrong with it."""

import re
from contextlib import suppress
from typing import Any

import msgspec
import orjson

from gateway.model.errors import invalid
from gateway.wire.documents import Document, LongDecimal, decode_exact

MAX_DEPTH = 254  # what orjson can write, which is also how it is checked
# These two apply only to a body that is larger than one step.
MAX_MARKS = 1_000_000
MAX_FIELDS = 1_000
# A parser holds the interpreter's lock for as long as it runs, so even a thread must feed it no more than this.
_STEP = 2**20

_NOT_AN_OBJECT = 'The body must be one JSON object, such as {"model": …}.'
_FAULT = re.compile(r"(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\)|: line \d+.*)?", re.DOTALL).fullmatch

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def parse_object(raw: bytes) -> tuple[Document, dict[str, Any], bytes | None]:
    """Its fields, parsed and as the bytes that came, and unless it is large, all written anew. Raises CallError."""
    if len(raw) <= _STEP:
        return _parse_at_once(raw)
    if _count_marks(raw) > MAX_MARKS:
        raise invalid(f"The body has more than {MAX_MARKS:,} commas and opening brackets. Send less in one call.")
    parts = None
    try:
        if len(parts := _split(raw)) > MAX_FIELDS:
            raise invalid(f"The body has more than {MAX_FIELDS:,} fields at its top level. Send only the API's own.")
        return {name: _parse_part(part) for name, part in parts.items()}, parts, None
    except (orjson.JSONEncodeError, RecursionError):
        raise invalid(_explain("depth")) from None
    except ValueError as error:
        if parts is None and isinstance(error, msgspec.ValidationError):
            raise invalid(_NOT_AN_OBJECT) from None
        fault = _FAULT(str(error))
        assert fault
        # Later, a position would count from the start of some piece.
        raise invalid(_explain(fault[1], int(fault[2]) if fault[2] and parts is None else None)) from None


def _parse_at_once(raw: bytes) -> tuple[Document, dict[str, Any], bytes | None]:
    if not raw or raw.isspace():
        raise invalid("The request has no body. Send a JSON object.")
    try:
        value, rewritten = _read(raw)
        if type(value) is dict:
            return value, _split(raw), rewritten
    except orjson.JSONDecodeError as error:
        raise invalid(_explain(error.msg, error.pos)) from None
    except (orjson.JSONEncodeError, RecursionError):  # the second from a value that a repeated name hides
        raise invalid(_explain("depth")) from None
    raise invalid(_NOT_AN_OBJECT)


def _parse_part(part: msgspec.Raw) -> Any:
    if len(part) > _STEP and memoryview(part)[0] == ord("["):
        return [_parse_piece(memoryview(item), depth=2) for item in split_list(part)]
    return _parse_piece(memoryview(part), depth=1)


def _parse_piece(piece: memoryview, depth: int) -> Any:
    if len(piece) > _STEP and _count_marks(piece, b"{[") + depth <= MAX_DEPTH:
        value = decode_exact(piece)  # One long text is not worth writing out again to check it.
        if not _has_long_number(value):
            return value
    return _read(piece, depth)[0]


def _read(raw: bytes | memoryview, depth: int = 0) -> tuple[Any, bytes]:
    """Parse a value that is `depth` levels down, with its numbers exact, and write it anew. Raises orjson's errors."""

    def rewritten(value: Any) -> bytes:
        for _ in range(depth):
            value = [value]
        return orjson.dumps(value)

    with suppress(ValueError, RecursionError, orjson.JSONEncodeError):
        value = decode_exact(raw)
        return value, rewritten(value)
    # Either it has a fault, which orjson explains, or a long number, which orjson rounds.
    rounded = rewritten(orjson.loads(raw))
    return decode_exact(raw), rounded


def _has_long_number(value: Any) -> bool:
    """One that orjson cannot write, and may refuse as too large."""
    if type(value) is int:
        return not -(2**63) <= value < 2**64
    inside = value.values() if type(value) is dict else value if type(value) is list else ()
    return type(value) is LongDecimal or any(map(_has_long_number, inside))


def _count_marks(raw: bytes | memoryview, marks: bytes = b"{[,") -> int:
    others = bytes(set(range(256)) - set(marks))
    steps = range(0, len(raw), _STEP)
    return sum(len(bytes(raw[start : start + _STEP]).translate(None, others)) for start in steps)


def _explain(fault: str, position: int | None = None) -> str:
    where = "" if position is None else f" near character {position}"
    if "depth" in fault or "recursion" in fault:
        return f"The body is nested more than {MAX_DEPTH} levels deep. Flatten it."
    if "utf-8" in fault.lower():
        return "The body is not UTF-8. Encode it as UTF-8, and if it is compressed, say so in Content-Encoding."
    if "surrogate" in fault or "end of hex escape" in fault:
        return (
            f"The body has half of a surrogate pair{where}, as happens when a string is cut "
            "in the middle of an emoji. Cut it at a whole character."
        )
    return f"The body is not valid JSON: {fault}{where}. Send one JSON object."
