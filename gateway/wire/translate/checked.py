"""Reading a caller's fields for translation, where skipping a value of the wrong type would lose it silently."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from gateway.model.chat_request import CacheBreakpoint, ChatRequest, Effort, Media, Part, Text, ToolCall, Turn
from gateway.wire.json import Document, Fields, LongDecimal, as_name, as_object, dump
from gateway.wire.translate.signatures import split_id
from gateway.wire.translate.translation import Translation, UntranslatableRequest

NO_COUNTERPART = "has no counterpart in the target's API. Remove it."
_EFFORTS: tuple[Effort, ...] = get_args(Effort)
_SAYS_NOTHING: tuple[Any, ...] = (None, "", [], {}, "auto", "default")
# Off unless asked for. Any other field may be on by default, so that `false` or 0 says something.
_USUALLY_OFF = ("logprobs", "top_logprobs", "responseLogprobs", "store", "background", "deferred", "echo", "min_p")


def check_fields(
    fields: Fields, translation: Translation, carried: Collection[str], harmless: Collection[str], within: str = ""
) -> None:
    for name, value in fields.items():
        if name in carried or value in _SAYS_NOTHING:
            continue
        if value and name not in harmless:
            raise UntranslatableRequest(within + name, NO_COUNTERPART)
        if value or name not in _USUALLY_OFF:
            translation.drop(within + name)


def objects(value: Any, name: str) -> list[Document]:
    if value is not None and (type(value) is not list or any(type(item) is not dict for item in value)):
        raise UntranslatableRequest(name, "must be a list of objects.")
    return value or []


def mapping(value: Any, name: str) -> Document:
    if value is not None and type(value) is not dict:
        raise UntranslatableRequest(name, "must be an object.")
    return value or {}


def text(value: Any, name: str) -> str:
    if value is not None and type(value) is not str:
        raise UntranslatableRequest(name, "must be a string.")
    return value or ""


def unknown_kind(name: str, kind: Any) -> UntranslatableRequest:
    return UntranslatableRequest(
        name, f"holds `{(as_name(kind) or 'an untyped entry')[:60]}`, which the target's API lacks. Remove it."
    )


def sampling(fields: Fields, names: Mapping[str, str]) -> dict[str, float]:
    """`names` gives the caller's name for each of chat's."""
    values = {}
    for neutral, name in names.items():
        if (value := fields.get(name)) is not None:
            if type(value) not in (int, float, LongDecimal):
                raise UntranslatableRequest(name, "must be a number.")
            if value or "penalty" not in neutral:
                values[neutral] = value
    return values


def effort(value: Any, name: str) -> Effort | None:
    if value is not None and value not in _EFFORTS:
        raise UntranslatableRequest(name, f"must be one of {', '.join(_EFFORTS)}.")
    return next((level for level in _EFFORTS if level == value), None)


def cache_breakpoint(holder: Fields) -> CacheBreakpoint | None:
    if control := holder.get("cache_control"):
        return CacheBreakpoint(as_name(as_object(control).get("ttl")))
    return CacheBreakpoint() if holder.get("prompt_cache_breakpoint") else None


def add_instruction(prompt: ChatRequest, content: list[Text | Media], translation: Translation) -> None:
    """System text moves to the front. An empty turn keeps its place, since after it the model is to answer anew."""
    if any(isinstance(part, Media) for part in content):
        raise translation.unsupported("messages", "has an attachment in its system text. Move it to a user's message.")
    prompt.system += [part for part in content if isinstance(part, Text)]
    prompt.turns.append(Turn("user", []))
    prompt.continues_last_turn = False


def tool_call(
    translation: Translation, sealed_id: Any, name: Any, arguments: Any, cache: CacheBreakpoint | None
) -> list[Part]:
    """The call, after any reasoning that its id carries."""
    call_id, seal = split_id(text(sealed_id, "id"))
    written = arguments if type(arguments) is str else dump(arguments or {}).decode()
    call = ToolCall(call_id, text(name, "name"), written.strip() or "{}", cache)
    return [*translation.unseal(seal), call] if seal else [call]


def result_id(sealed_id: Any, name: str) -> str:
    return split_id(text(sealed_id, name))[0]
