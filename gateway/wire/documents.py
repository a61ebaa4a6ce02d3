"""Reading JSON whose shape is not ours to trust: a value of the wrong type counts as absent."""

import json
from typing import Any, TypeAlias

import orjson

Document: TypeAlias = dict[str, Any]

# Far above any real count, and low enough that sums and costs fit a database's integers.
_MAX_COUNT = 10**10


def parse(raw: bytes) -> Any:
    """Raises ValueError. Providers do send half an emoji or a NaN, which only the slower parser accepts."""
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        try:
            return json.loads(raw.decode("utf-8-sig", "replace"))
        except RecursionError:
            raise ValueError("nested too deeply") from None


def dump(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def as_object(value: Any) -> Document:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Document]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int:
    return int(value) if is_count(value) else 0


def is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= _MAX_COUNT


def as_name(value: Any) -> str | None:
    """An identifier that is fit for a record and a header."""
    if type(value) is str and 0 < len(value) <= 256 and value.isascii() and value.isprintable():
        return value
    return None
