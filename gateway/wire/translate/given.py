"""Reading a caller's fields for translation, where skipping a value of the wrong type would lose it silently."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from gateway.model.prompt import CacheMark, Effort, Media, Part, Prompt, Text, ToolCall, Turn
from gateway.wire.documents import Document, LongDecimal, as_name, as_object, dump
from gateway.wire.translate.crossing import Crossing, Unsupported
from gateway.wire.translate.seals import split_id

NO_COUNTERPART = "has no counterpart in the target's API. Remove it."
_EFFORTS: tuple[Effort, ...] = get_args(Effort)
_SAYS_NOTHING: tuple[Any, ...] = (None, "", [], {}, "auto", "default")
# Off unless asked for. Any other field may be on by default, so that `false` or 0 says something.
_USUALLY_OFF = ("logprobs", "top_logprobs", "responseLogprobs", "store", "background", "deferred", "echo", "min_p")


def check_fields(
    fields: Document, crossing: Crossing, carried: Collection[str], harmless: Collection[str], within: str = ""
) -> None:
    for name, value in fields.items():
        if name in carried or value in _SAYS_NOTHING:
            continue
        if value and name not in harmless:
            raise Unsupported(within + name, NO_COUNTERPART)
        if value or name not in _USUALLY_OFF:
            crossing.drop(within + name)


def objects(value: Any, name: str) -> list[Document]:
    if value is not None and (type(value) is not list or any(type(item) is not dict for item in value)):
        raise Unsupported(name, "must be a list of objects.")
    return value or []


def an_object(value: Any, name: str) -> Document:
    if value is not None and type(value) is not dict:
        raise Unsupported(name, "must be an object.")
    return value or {}


def text(value: Any, name: str) -> str:
    if value is not None and type(value) is not str:
        raise Unsupported(name, "must be a string.")
    return value or ""


def unknown_kind(name: str, kind: Any) -> Unsupported:
    return Unsupported(
        name, f"holds `{(as_name(kind) or 'an untyped entry')[:60]}`, which the target's API lacks. Remove it."
    )


def sampling(fields: Document, names: Mapping[str, str]) -> dict[str, float]:
    """`names` gives the caller's name for each of chat's."""
    values = {}
    for neutral, name in names.items():
        if (value := fields.get(name)) is not None:
            if type(value) not in (int, float, LongDecimal):
                raise Unsupported(name, "must be a number.")
            if value or "penalty" not in neutral:
                values[neutral] = value
    return values


def effort(value: Any, name: str) -> Effort | None:
    if value is not None and value not in _EFFORTS:
        raise Unsupported(name, f"must be one of {', '.join(_EFFORTS)}.")
    return next((level for level in _EFFORTS if level == value), None)


def cache_mark(holder: Document) -> CacheMark | None:
    if control := holder.get("cache_control"):
        return CacheMark(as_name(as_object(control).get("ttl")))
    return CacheMark() if holder.get("prompt_cache_breakpoint") else None


def add_instruction(prompt: Prompt, content: list[Text | Media], crossing: Crossing) -> None:
    """System text moves to the front. An empty turn keeps its place, since after it the model is to answer anew."""
    if any(isinstance(part, Media) for part in content):
        raise crossing.unsupported("messages", "has an attachment in its system text. Move it to a user's message.")
    prompt.system += [part for part in content if isinstance(part, Text)]
    prompt.turns.append(Turn("user", []))
    prompt.continues_last_turn = False


def tool_call(crossing: Crossing, sealed_id: Any, name: Any, arguments: Any, cache: CacheMark | None) -> list[Part]:
    """The call, after any reasoning that its id carries."""
    call_id, seal = split_id(text(sealed_id, "id"))
    written = arguments if type(arguments) is str else dump(arguments or {}).decode()
    call = ToolCall(call_id, text(name, "name"), written.strip() or "{}", cache)
    return [*crossing.unseal(seal), call] if seal else [call]


def result_id(sealed_id: Any, name: str) -> str:
    return split_id(text(sealed_id, name))[0]
