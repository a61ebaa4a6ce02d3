"""The cache's key. A field counts unless it is known not to, so a provider's new one never causes a wrong hit.

One spelling for a conversation, in any format. The request itself is never changed.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from gateway.rules.normalise import normalised, without_end_marks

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


_TURNS = ("messages", "input", "contents")
_INSTRUCTIONS = ("system", "instructions")
_GEMINI_INSTRUCTIONS = ("systemInstruction", "system_instruction")
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_SPEAKERS = ("system", "developer", "user", "assistant", "model")


def with_plain_turns(fields: dict[str, Any], normalise: str) -> dict[str, Any]:
    plain = dict(fields)
    others = "exact" if normalise == "exact" else "whitespace"
    for name in _INSTRUCTIONS:
        if name in fields:
            plain[name] = _content(fields[name], others)
    for name in _GEMINI_INSTRUCTIONS:
        if name in fields:
            plain[name] = _turn(fields[name], others)
    for name in _TURNS:
        turns = fields.get(name)
        if name == "input" and type(turns) is str:
            turns = [{"role": "user", "content": turns}]
        if type(turns) is list:
            plain[name] = [_turn(*pair) for pair in zip(turns, _modes(turns, others, normalise), strict=True)]
    return plain


def _modes(turns: list[Any], others: str, last_question: str) -> list[str]:
    roles = [turn.get("role", "user" if "parts" in turn else None) if type(turn) is dict else None for turn in turns]
    # What a tool returned is data, in which every space may count.
    modes = [others if role in _SPEAKERS else "exact" for role in roles]
    if "user" in roles:
        modes[-1 - roles[::-1].index("user")] = last_question
    if roles and roles[-1] in ("assistant", "model"):
        modes[-1] = "exact"  # the answer continues it, from its very last character
    return modes


def _turn(turn: Any, mode: str) -> Any:
    if type(turn) is not dict:
        return turn
    plain = dict(turn)
    if plain.get("type") == "message":
        del plain["type"]
    if "content" in turn:
        plain["content"] = _content(turn["content"], mode)
    if type(turn.get("parts")) is list:
        plain["parts"] = _parts(turn["parts"], mode)
    return plain


def _content(content: Any, mode: str) -> Any:
    if type(content) is list:
        if not (len(content) == 1 and _is_text(content[0]) and content[0].keys() == {"type", "text"}):
            return _parts(content, mode)
        content = content[0]["text"]
    return _text(content, mode, is_last=True) if type(content) is str else content


def _parts(parts: list[Any], mode: str) -> list[Any]:
    last = next((part for part in reversed(parts) if _is_text(part)), None)
    return [
        {**part, "text": _text(part["text"], mode, is_last=part is last)} if _is_text(part) else part for part in parts
    ]


def _is_text(part: Any) -> bool:
    return type(part) is dict and part.get("type") in _TEXT_PARTS and type(part.get("text")) is str


def _text(text: str, mode: str, *, is_last: bool) -> str:
    if mode == "exact":
        return text
    text = normalised(text, any_case=mode == "question")
    return without_end_marks(text) if mode == "question" and is_last else text
