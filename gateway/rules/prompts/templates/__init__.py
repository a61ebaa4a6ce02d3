"""Compiles a prompt's text into a function that renders it with a caller's variables.

Start with `compile_template`. `sandbox.py` has the restricted Jinja behind it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from gateway.rules.prompts.templates.errors import BadTemplate, BadVariables

__all__ = ["BadTemplate", "BadVariables", "Template", "compile_template"]

Template: TypeAlias = Callable[[Mapping[str, Any]], str]

# Jinja takes half a millisecond for a text, so a reload compiles only those that the last policy did not have.
_in_use: WeakValueDictionary[str, Template] = WeakValueDictionary()


def compile_template(text: str) -> Template:
    """Return a function that renders the text, or raise `BadTemplate`. The function may raise `BadVariables`."""
    if "{{" not in text and "{%" not in text:
        return lambda _: text
    return _in_use.get(text) or _in_use.setdefault(text, _compile(text))


# The policy's compiler checks a text before it builds the version, and `_in_use` would lose the result in between.
@lru_cache(maxsize=128)
def _compile(text: str) -> Template:
    # Jinja is slow to import, and many policies need none.
    from gateway.rules.prompts.templates.sandbox import compile_in_sandbox

    return compile_in_sandbox(text)
