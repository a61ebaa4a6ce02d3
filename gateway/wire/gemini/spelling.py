"""Google reads each field under two names, `topK` and `top_k`, and takes one object in place of a list of one."""

import re
from functools import lru_cache
from typing import Any

from gateway.wire.json import Document, Fields, as_objects

SCHEMA_FIELDS = ("responseJsonSchema", "responseSchema", "responseFormat")

_CAPITAL = re.compile(r"[A-Z]")
_AFTER_UNDERSCORE = re.compile(r"(?<=[a-z])_([a-z])")


@lru_cache(64)
def snake_case(name: str) -> str:
    return _CAPITAL.sub(lambda capital: "_" + capital[0].lower(), name)


def spelled(fields: Fields, name: str) -> str:
    """The name as these fields have it."""
    return other if fields.get(name) is None and (other := snake_case(name)) in fields else name


def pick(fields: Fields, name: str) -> Any:
    return fields.get(spelled(fields, name))


def camel_cased(fields: Fields) -> Document:
    """One level only, since deeper keys may be the caller's own."""
    return {
        _AFTER_UNDERSCORE.sub(lambda letter: letter[1].upper(), name) if "_" in name else name: value
        for name, value in fields.items()
        if value is not None
    }


def repeated(value: Any) -> list[Document]:
    return [value] if type(value) is dict else as_objects(value)
