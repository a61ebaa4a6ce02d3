"""What a template can do with a value. Nothing here lets one value multiply the size or the cost of another."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jinja2 import Undefined, UndefinedError, filters

from gateway.rules.prompts.templates import BadVariables

MAX_CHARACTERS = 8_000_000
MAX_LOOP_STEPS = 10_000


def too_many() -> BadVariables:
    return BadVariables(f"takes at most {MAX_LOOP_STEPS:,} items from lists")


def too_long() -> BadVariables:
    return BadVariables(f"would be over {MAX_CHARACTERS:,} characters long")


def as_text(value: Any) -> str:
    if type(value) is Undefined:  # of an `if` with no `else`; a missing variable is of a stricter type
        return ""
    return value if isinstance(value, str) else _json(value)


def items_of(values: Any) -> Iterator[Any]:
    if isinstance(values, str):
        raise BadVariables("needs a list where a variable is text")
    for count, value in enumerate(values):
        if count == MAX_LOOP_STEPS:
            raise too_many()
        yield value


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_not_json)


def _not_json(value: object) -> NoReturn:
    if isinstance(value, Undefined):
        raise UndefinedError(value._undefined_message)
    raise TypeError


def _join(values: Any, separator: Any = "") -> str:
    texts = [as_text(value) for value in items_of(values)]
    if len(texts) * len(separator) > MAX_CHARACTERS:
        raise too_long()
    return str.join(separator, texts)


def _of_text(change: Callable[[str], str]) -> Callable[[Any], str]:
    return lambda value: change(as_text(value))


def _is_multiple(value: Any, of: Any) -> bool:
    # Adding refuses a text, for which `%` would be a format that can ask for gigabytes.
    return bool((value + 0) % of == 0)


FILTERS: dict[str, Callable[..., Any]] = {
    **{name: filters.FILTERS[name] for name in ("default", "first", "float", "int", "items", "last", "length")},
    "capitalize": _of_text(str.capitalize),
    "lower": _of_text(str.lower),
    "upper": _of_text(str.upper),
    "trim": _of_text(str.strip),
    "tojson": _json,
    "join": _join,
}
# In place of those of Jinja that use `%`.
TESTS: dict[str, Callable[..., Any]] = {
    "divisibleby": _is_multiple,
    "even": lambda value: _is_multiple(value, 2),
    "odd": lambda value: _is_multiple(value + 1, 2),
}
