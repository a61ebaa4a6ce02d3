"""One spelling for a conversation, in any format. The request itself is never changed."""

from typing import Any

from gateway.rules.cache_text import normalised, without_end_marks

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
