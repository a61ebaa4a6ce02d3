"""A caller's JSON body: parsed to be read, and passed on as the bytes that came, a few top-level fields aside.

Parses a caller's JSON within stated limits, and says what is wrong with it.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Final

import msgspec
import orjson

from gateway.model.errors import invalid
from gateway.wire.json import Document, LongDecimal, decode_exact, encode_exact
from gateway.wire.translate.signatures import WRAPPED_PREFIX

REMOVED: Final = object()

_MARK = WRAPPED_PREFIX.encode()


class Inserted(msgspec.Struct, gc=False):
    """Items to add to one of the body's lists: `first` before all its own, and `inside` before the one at `at`."""

    first: list[Document]
    inside: Sequence[Document] = ()
    at: int = 0

    def into(self, items: list[Any]) -> list[Any]:
        return [*self.first, *items[: self.at], *self.inside, *items[self.at :]]


class Body:
    __slots__ = ("_parts", "fields", "may_hold_wrapped_signatures", "raw", "size")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw = raw.removeprefix(b"\xef\xbb\xbf")  # as the caller sent it, whatever is changed later
        self.size = len(raw)
        self.fields, self._parts, rewritten = parse_object(raw)
        # JSON can spell any letter as an escape, which writing it out again undoes.
        self.may_hold_wrapped_signatures = _MARK in rewritten if rewritten else _MARK in raw or b"\\u00" in raw

    def patched(self, changes: Mapping[str, Any]) -> bytes:
        """Every other field keeps its place and its bytes, so that long numbers and key order survive."""
        parts = self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                parts.pop(name, None)
            else:
                parts[name] = value
        return encode_exact(parts)

    def changed(self, changes: Mapping[str, Any]) -> "Body":
        """As `Body(self.patched(changes))`, without parsing again what stays. A value may be `Inserted`."""
        body = object.__new__(Body)
        body.raw, body.size, body.may_hold_wrapped_signatures = self.raw, self.size, self.may_hold_wrapped_signatures
        body.fields, body._parts = fields, parts = self.fields.copy(), self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                fields.pop(name, None)
                parts.pop(name, None)
            elif type(value) is Inserted:
                written = msgspec.Raw(encode_exact(parts[name])) if type(parts[name]) is list else parts[name]
                # Unless something goes between them, the items need not be told apart.
                own = split_list(written) if value.at or not fields[name] else [msgspec.Raw(memoryview(written)[1:-1])]
                fields[name], parts[name] = value.into(fields[name]), value.into(own)
                body.size += len(encode_exact((value.first, value.inside)))
            else:
                raw = encode_exact(value)
                fields[name], parts[name] = decode_exact(raw), msgspec.Raw(raw)
                body.size += len(raw)
        return body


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
    """Return its fields, their bytes to send on, and unless it is large, all of it written anew. Raises CallError.

    The bytes are those that came, unless an object repeats a name. Only the last value is checked, while a provider may
    take the first or merge them, so only the last is sent.
    """
    if len(raw) <= _STEP:
        return _parse_at_once(raw)
    if _count_marks(raw) > MAX_MARKS:
        raise invalid(f"The body has more than {MAX_MARKS:,} commas and opening brackets. Send less in one call.")
    parts = None
    try:
        if len(parts := _split(raw)) > MAX_FIELDS:
            raise invalid(f"The body has more than {MAX_FIELDS:,} fields at its top level. Send only the API's own.")
        fields = {}
        for name, part in parts.items():
            fields[name], colons = _parse_part(part)
            if _may_repeat_a_name(memoryview(part), colons):
                parts[name] = msgspec.Raw(encode_exact(fields[name]))
        return fields, parts, None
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
            if raw != rewritten and _may_repeat_a_name(raw, rewritten.count(b":")):
                raw = encode_exact(value)
            return value, _split(raw), rewritten
    except orjson.JSONDecodeError as error:
        raise invalid(_explain(error.msg, error.pos)) from None
    except (orjson.JSONEncodeError, RecursionError):  # the second from a value that a repeated name hides
        raise invalid(_explain("depth")) from None
    raise invalid(_NOT_AN_OBJECT)


def _parse_part(part: msgspec.Raw) -> tuple[Any, int]:
    """Return a top-level field's value, and the number of colons that it has when it is written anew."""
    if len(part) <= _STEP or memoryview(part)[0] != ord("["):
        return _parse_piece(memoryview(part), depth=1)
    items, total = [], 0
    for piece in split_list(part):
        item, colons = _parse_piece(memoryview(piece), depth=2)
        items.append(item)
        total += colons
    return items, total


def _parse_piece(piece: memoryview, depth: int) -> tuple[Any, int]:
    if len(piece) > _STEP and _count_marks(piece, b"{[") + depth <= MAX_DEPTH:
        value = decode_exact(piece)  # One long text is not worth writing out again to check it.
        if not _has_long_number(value):
            return value, _count_colons(value)
    value, rewritten = _read(piece, depth)
    return value, rewritten.count(b":")


def _may_repeat_a_name(raw: bytes | memoryview, colons_parsed: int) -> bool:
    """Parsing drops a repeated name with its colon, so the bytes then have more colons than the value."""
    colons = 0
    for start in range(0, len(raw), _STEP):
        step = bytes(raw[start : start + _STEP + 5])  # with the rest of an escape that begins in it
        colons += step.count(b":", 0, _STEP)
        if b"\\u003" in step:
            colons += step.count(b"\\u003a") + step.count(b"\\u003A")
    return colons > colons_parsed


def _count_colons(value: Any) -> int:
    if type(value) is dict:
        return sum(1 + name.count(":") + _count_colons(item) for name, item in value.items())
    return value.count(":") if type(value) is str else sum(map(_count_colons, value)) if type(value) is list else 0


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
