"""The cache's key. A field counts unless it is known not to, so a provider's new one never causes a wrong hit."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from gateway.rules.cache_turns import with_plain_turns

# These cannot change the answer. The end user and the gateway's options are part of the context instead.
IGNORED = frozenset(
    {"stream", "stream_options", "gateway", "user", "safety_identifier", "metadata"}
    | {"prompt_cache_key", "prompt_cache_retention"}
)
# The objects whose order no model sees. Any other keeps its order, with all that is in it: a schema, a tool's input.
_ENVELOPES = frozenset(
    {"messages", "content", "system", "tools", "tool_calls", "tool_choice", "function", "image_url", "source"}
    | {"response_format", "json_schema", "text", "format", "output_config", "reasoning", "thinking", "cache_control"}
    | {"logit_bias", "contents", "parts", "systemInstruction", "generationConfig", "thinkingConfig", "safetySettings"}
    | {"functionDeclarations", "toolConfig", "inlineData", "system_instruction", "generation_config"}
)
_LARGEST_EXACT = 2.0**53

# The parser gives a decimal that a float would round as a subclass of float, whose `repr` has every digit.
_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(repr(number))).encode


def request_key(fields: dict[str, Any], context: Any, normalise: str) -> str:
    """`context` is whatever else decides the answer, as JSON values."""
    kept = with_plain_turns({name: value for name, value in fields.items() if name not in IGNORED}, normalise)
    digest = hashlib.sha256(_encode([context]))
    digest.update(_encode(_envelope(kept, top=True)))
    return digest.hexdigest()


def part_keys(key: str, parts: Iterable[Any]) -> list[str]:
    """One key for each of a request's independent parts."""
    prefix = key.encode()
    return [hashlib.sha256(prefix + _encode(part)).hexdigest() for part in parts]


def _envelope(value: Any, *, top: bool = False) -> Any:
    if type(value) is list:
        return [_envelope(item) for item in value]
    if type(value) is not dict:
        return _ordered(value)
    return {
        name: _envelope(item) if name in _ENVELOPES or (top and name == "input") else _ordered(item)
        for name in sorted(value)
        if (item := value[name]) is not None
    }


def _ordered(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {name: item if type(item) is str else _ordered(item) for name, item in value.items()}
    if kind is list:
        return [_ordered(item) for item in value]
    if kind is float and value.is_integer() and abs(value) < _LARGEST_EXACT:
        return int(value)
    return value
