"""Reading JSON whose shape is not ours to trust: a value of the wrong type counts as absent."""

import json
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias

import orjson

Document: TypeAlias = dict[str, Any]

# Far above any real count, and low enough that sums and costs fit a database's integers.
_MAX_COUNT = 10**10
# Whatever is read must be writable again within the interpreter's recursion limit.
_MAX_DEPTH = 512


def parse(raw: bytes) -> Any:
    """Raises ValueError. Providers do send half an emoji or a NaN, which only the slower parser accepts."""
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError:
        try:
            value = json.loads(raw.decode("utf-8-sig", "replace"))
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
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)  # as orjson writes NaN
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
