"""Expands `${NAME}` and `${NAME:-default}` in a policy's values."""

import re
from collections.abc import Mapping

from gateway.config.starter import DEMO_VARIABLES

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?", re.ASCII)


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Return the text with its variables expanded, or raise a ValueError that says what to fix.

    A variable's value is taken literally. It is not expanded again, and not parsed as YAML.
    """
    if "${" not in text:
        return text

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference["name"], reference["default"]
        if reference[0] == "$${":
            return "${"
        if name is None:
            raise ValueError("This is not a variable. Write ${NAME} or ${NAME:-default}, or $${ for a literal ${.")
        if value := environ.get(name) or default:
            return value
        if default is None:
            raise ValueError(_how_to_set(name, "is empty" if name in environ else "is not set"))
        return ""

    return _REFERENCE.sub(value_of, text)


def is_only_a_variable(text: str) -> bool:
    """Return whether the text is a single variable with no default, and so holds no secret itself."""
    found = _REFERENCE.fullmatch(text)
    return bool(found and found["name"] and not found["default"])


def _how_to_set(name: str, state: str) -> str:
    if name in DEMO_VARIABLES:
        return (
            f"The environment variable {name} {state}. Run `gateway demo`, which makes one up; or set it to a key "
            "from `gateway keys new acme`; or write your own policy with `gateway init DIR`."
        )
    return f"The environment variable {name} {state}. Set it where the gateway runs: `export {name}=...`."
