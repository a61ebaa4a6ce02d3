"""A version's parameters and stop sequences, under each API's names."""

from typing import Any

from gateway.model.version import Content
from gateway.wire.documents import Document, as_object
from gateway.wire.gemini.spelling import spelled
from gateway.wire.request import Request

_EVERYWHERE = {"temperature": "temperature", "top_p": "top_p"}
# An API that is missing a parameter has no such setting, and its calls go without.
_PATHS = {
    "chat": _EVERYWHERE
    | {name: name for name in ("top_k", "seed", "presence_penalty", "frequency_penalty", "reasoning_effort", "stop")}
    | {"max_tokens": "max_completion_tokens"},
    "responses": _EVERYWHERE
    | {"max_tokens": "max_output_tokens", "reasoning_effort": "reasoning.effort", "stop": "stop"},
    "messages": _EVERYWHERE
    | {"top_k": "top_k", "max_tokens": "max_tokens", "reasoning_effort": "output_config.effort"}
    | {"stop": "stop_sequences"},
    "gemini": {
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "max_tokens": "generationConfig.maxOutputTokens",
        "seed": "generationConfig.seed",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
        "reasoning_effort": "generationConfig.thinkingConfig.thinkingLevel",
        "stop": "generationConfig.stopSequences",
    },
}
# These hold several settings, so a version replaces only the ones that it names.
_GROUPS = {"generationConfig", "generation_config", "reasoning", "text", "output_config", "metadata"}


def settings_of(family: str, content: Content, request: Request) -> Document:
    """The top-level fields to replace."""
    fields, changes = request.body.fields, dict[str, Any]()

    def put(path: list[str], value: Any) -> None:
        name = spelled(fields | changes, path[0])
        changes[name] = _with(changes.get(name, fields.get(name)), path[1:], value)

    for name, value in content.fields.get(family, {}).items():
        if name in _GROUPS and type(value) is dict:
            for inner, setting in value.items():
                put([name, inner], setting)
        else:
            put([name], value)
    settings = dict(content.parameters)
    if content.stop:
        settings["stop"] = list(dict.fromkeys(request.stops + content.stop))
    for name, value in settings.items():
        if family == "chat" and name == "max_tokens" and fields.get(name) is not None:
            put([name], value)  # The caller's spelling is the one that its provider knows.
            if fields.get("max_completion_tokens") is None:
                continue
        if path := _PATHS[family].get(name):
            put(path.split("."), value)
    return changes


def _with(current: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    group = as_object(current)
    name = spelled(group, path[0])
    return {**group, name: _with(group.get(name), path[1:], value)}
