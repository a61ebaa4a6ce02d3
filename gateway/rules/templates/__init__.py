"""A prompt's text, ready to be filled in."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Template: TypeAlias = Callable[[Mapping[str, Any]], str]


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
    from gateway.rules.templates.sandbox import (
        compile_in_sandbox,  # Jinja is slow to import, and many policies need none.
    )

    return compile_in_sandbox(text)
