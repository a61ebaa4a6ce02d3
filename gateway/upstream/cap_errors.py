"""Reads a provider's rejection of an output cap that was too large."""

import re
from typing import NamedTuple

from gateway.model.errors import CallError

_NUMBER = r"(\d{1,9})\b"
_NAMES_THE_CAP = re.compile(r"max_?(?:completion_|output_?|new_)?tokens|maximum tokens", re.IGNORECASE)
_MAX_OUTPUT = re.compile(
    rf"supports at most {_NUMBER} completion"  # OpenAI
    rf"|> {_NUMBER}, which is the maximum allowed"  # Anthropic
    rf"|exceeds the model limit of {_NUMBER}"  # Bedrock
    rf"|range of max_tokens is \[1, {_NUMBER}"  # DeepSeek
    rf"|tokens` must be less than or equal to `{_NUMBER}"  # Groq
    rf"|to {_NUMBER} \(exclusive\)"  # Google
)
_WINDOW = re.compile(rf"maximum context length (?:is|of) {_NUMBER}|context limit: \d+ \+ \d+ > {_NUMBER}")
_INPUT = re.compile(rf"request has {_NUMBER} input|\({_NUMBER} in the messages|context limit: {_NUMBER} \+")


class CapRejection(NamedTuple):
    """The figures that the provider gave, all in tokens."""

    max_output: int | None = None
    context_window: int | None = None
    input_tokens: int | None = None


def read_cap_rejection(error: CallError, cap: int) -> CapRejection | None:
    """Return what the provider said of its limits, or None if the error is not about the cap that it was sent."""
    message = error.message
    if error.status in (413, 429) and message.startswith("Request too large"):  # for a whole minute's tokens
        return CapRejection()
    names_the_cap = _NAMES_THE_CAP.search(f"{error.param} {message}") or re.search(rf"\b{cap}\b", message)
    if error.status not in (400, 416, 422) or not names_the_cap:
        return None
    max_output = _find(_MAX_OUTPUT, message)
    if max_output and "(exclusive)" in message:
        max_output -= 1
    return CapRejection(max_output, _find(_WINDOW, message), _find(_INPUT, message))


def _find(pattern: re.Pattern[str], message: str) -> int | None:
    return int(next(filter(None, found.groups()))) if (found := pattern.search(message)) else None
