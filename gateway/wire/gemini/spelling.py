"""Google's JSON is lenient: a field has two names, `topK` and `top_k`, and an object can stand for a list of one."""

import re
from functools import lru_cache
from typing import Any

from gateway.wire.json import Document, Fields, as_objects

_CAPITAL = re.compile(r"[A-Z]")
_AFTER_UNDERSCORE = re.compile(r"(?<=[a-z])_([a-z])")


@lru_cache(64)
def snake_case(name: str) -> str:
    return _CAPITAL.sub(lambda capital: "_" + capital[0].lower(), name)


def both_spellings(*names: str) -> frozenset[str]:
    return frozenset({*names, *map(snake_case, names)})


def spelled(fields: Fields, name: str) -> str:
    """Return the spelling of a camel-case name that these fields use."""
    return other if fields.get(name) is None and (other := snake_case(name)) in fields else name


def pick(fields: Fields, name: str) -> Any:
    """Return the value of a field under either spelling."""
    return fields.get(spelled(fields, name))


def camel_cased(fields: Fields) -> Document:
    """Return the fields that are not null, under camel-case names. Deeper keys may be the caller's own, and stay."""
    return {
        _AFTER_UNDERSCORE.sub(lambda letter: letter[1].upper(), name) if "_" in name else name: value
        for name, value in fields.items()
        if value is not None
    }


def repeated(value: Any) -> list[Document]:
    """Return the objects of a field that is a list of them, or a single one."""
    return [value] if type(value) is dict else as_objects(value)
