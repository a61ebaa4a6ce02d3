"""A prompt's text, ready to be filled in."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

Template: TypeAlias = Callable[[Mapping[str, Any]], str]

# Jinja takes half a millisecond for a text, so a reload compiles only those that the last policy did not have.
_in_use: WeakValueDictionary[str, Template] = WeakValueDictionary()


class BadTemplate(ValueError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class BadVariables(ValueError):
    """Its text completes the sentence "The prompt …"."""


def compile_template(text: str) -> Template:
    """Raises BadTemplate. The result raises BadVariables."""
    if "{{" not in text and "{%" not in text:
        return lambda _: text
    return _in_use.get(text) or _in_use.setdefault(text, _compile(text))


@lru_cache(maxsize=128)  # A text is checked before its version is made, and nothing holds the result in between.
def _compile(text: str) -> Template:
    # Jinja is slow to import, and many policies need none.
    from gateway.rules.prompts.templates.sandbox import compile_in_sandbox

    return compile_in_sandbox(text)
