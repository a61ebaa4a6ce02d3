"""Reading JSON whose shape is not ours to trust: a value of the wrong type counts as absent."""

import json
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import chain
from math import isfinite
from typing import Any, TypeAlias

import msgspec
import orjson

Document: TypeAlias = dict[str, Any]

# Far above any real count, and low enough that sums and costs fit a database's integers.
_MAX_COUNT = 10**10
# Whatever is read must be writable again within the interpreter's recursion limit.
_MAX_DEPTH = 512
# A float keeps every number of up to this many digits.
_FLOAT_DIGITS = 15


class LongDecimal(float):
    """A JSON number with more digits than a float keeps. It computes as a float, and is written as it came."""

    __slots__ = ("text",)
    text: str

    def __repr__(self) -> str:
        return self.text


def _read_decimal(text: str) -> float:
    number = float(text)
    if (len(text) <= _FLOAT_DIGITS and isfinite(number)) or (shortest := repr(number)) == text:
        return number
    with suppress(InvalidOperation):
        if Decimal(shortest) == Decimal(text):
            return number
    exact = LongDecimal(text)
    exact.text = text
    return exact


def _write_decimal(number: object) -> msgspec.Raw:
    if type(number) is not LongDecimal:
        raise TypeError(f"{type(number).__name__} is not JSON")
    return msgspec.Raw(number.text.encode())


# Unlike orjson, these round no number, which would give a tool another id or amount. They take only valid JSON.
decode_exact = msgspec.json.Decoder(float_hook=_read_decimal).decode
encode_exact = msgspec.json.Encoder(enc_hook=_write_decimal).encode


def parse(raw: bytes, *, exact: bool = True) -> Any:
    """Raises ValueError. Providers do send half an emoji or a NaN, which only the slower parser accepts.

    Without `exact`, long numbers may be rounded, which is several times quicker where there are very many.
    """
    try:
        value = decode_exact(raw) if exact else orjson.loads(raw)
    except (ValueError, RecursionError):
        try:
            value = json.loads(raw.decode("utf-8-sig", "replace"), parse_float=_read_decimal)
        except RecursionError:
            raise ValueError("nested too deeply") from None
    if len(raw) > 2 * _MAX_DEPTH and raw.count(b"{") + raw.count(b"[") > _MAX_DEPTH and _is_too_deep(value):
        raise ValueError("nested too deeply")
    return value


def _is_too_deep(value: Any) -> bool:
    with suppress(orjson.JSONEncodeError):
        orjson.dumps(value)  # has a lower limit of its own, and is far quicker than the walk below
        return False
    level = [value]
    for _ in range(_MAX_DEPTH):
        inside = (item.values() if type(item) is dict else item for item in level if type(item) in (dict, list))
        level = list(chain.from_iterable(inside))
    return bool(level)


def dump(value: Any) -> bytes:
    try:
        return encode_exact(value)
    except UnicodeEncodeError:  # half an emoji
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)  # as msgspec writes NaN
        return json.dumps(finite, separators=(",", ":")).encode()


def as_object(value: Any) -> Document:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Document]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int:
    return int(value) if value and is_count(value) else 0


def is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= _MAX_COUNT


def as_name(value: Any) -> str | None:
    """An identifier that is fit for a record and a header."""
    if type(value) is str and 0 < len(value) <= 256 and value.isascii() and value.isprintable():
        return value
    return None
