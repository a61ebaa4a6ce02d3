"""Writes a version of a prompt into a request, in the format that the caller speaks.

A version's parameters and stop sequences, under each API's names.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.model.errors import invalid
from gateway.model.version import VersionContent
from gateway.wire.body import REMOVED, Body, Inserted
from gateway.wire.endpoint import Endpoint
from gateway.wire.gemini.spelling import pick, repeated, spelled
from gateway.wire.json import Document, as_object, dump
from gateway.wire.request import ParsedRequest

# Routes that count tokens refuse most other settings.
_COUNTED_FIELDS = ("tools", "tool_choice", "toolConfig", "thinking", "text")


class PromptText(msgspec.Struct, frozen=True, gc=False):
    system: str
    messages: list[tuple[str, str]]

    def turns(self) -> list[Document]:
        return [{"role": role, "content": text} for role, text in self.messages]


def takes_prompts(api: Endpoint) -> bool:
    return api.name in _FORMATS


def with_prompt(
    api: Endpoint, request: ParsedRequest, content: VersionContent, system: str, messages: list[tuple[str, str]]
) -> ParsedRequest:
    """`system` and `messages` are the content's, filled in. Raises CallError."""
    family, write = _FORMATS[api.name]
    # A condition can leave a text empty, and providers refuse an empty message.
    text = PromptText(system if system.strip() else "", [message for message in messages if message[1].strip()])
    if api.generates and not (content.fields or content.parameters or content.stop or content.model):
        return replace(request, body=request.body.changed(write(request.body, text)))
    if api.generates:
        changes = write(request.body, text) | settings_of(family, content, request)
    else:
        own = content.fields.get(family, {})
        counted = {name: own[name] for name in _COUNTED_FIELDS if name in own}
        changes = _gemini_count(request, text, counted) if family == "gemini" else write(request.body, text) | counted
    if content.model and family != "gemini":
        changes["model"] = content.model
    changed = api.read_request(request.body.changed(changes))
    changed.model = content.model or request.model  # Gemini's is not in the body
    return changed


def _chat(body: Body, text: PromptText) -> Document:
    first = [{"role": "system", "content": text.system}] if text.system else []
    return {"messages": _around_instructions(first, body.fields["messages"], text)}


def _responses(body: Body, text: PromptText) -> Document:
    changes: Document = {}
    own, given = body.fields.get("instructions"), body.fields.get("input")
    if text.system:  # Not an input item, which the provider would keep and so repeat on every turn.
        if own is not None and type(own) is not str:
            raise invalid("`instructions` must be text.", "instructions")
        changes["instructions"] = f"{text.system}\n\n{own}" if own else text.system
    if text.messages and not body.fields.get("previous_response_id"):  # which holds them already
        if type(given) is list:
            changes["input"] = _around_instructions([], given, text)
        else:
            changes["input"] = text.turns() + ([] if given is None else [{"role": "user", "content": given}])
    return changes


def _messages(body: Body, text: PromptText) -> Document:
    changes: Document = {"messages": Inserted(text.turns())} if text.messages else {}
    if text.system and (own := body.fields.get("system")):
        blocks = own if type(own) is list else [{"type": "text", "text": own}]
        changes["system"] = [{"type": "text", "text": text.system}, *blocks]
    elif text.system:
        changes["system"] = text.system
    return changes


def _gemini(body: Body, text: PromptText) -> Document:
    changes: Document = {}
    if text.system:
        own = as_object(pick(body.fields, "systemInstruction"))
        parts = [{"text": text.system}, *repeated(own.get("parts"))]
        # Under one spelling only, or the provider might obey the other.
        changes = dict.fromkeys(("systemInstruction", "system_instruction"), REMOVED)
        changes[spelled(body.fields, "systemInstruction")] = {**own, "parts": parts}
    if text.messages:
        turns = [{"role": "user" if role == "user" else "model", "parts": [{"text": t}]} for role, t in text.messages]
        given = body.fields.get("contents")
        changes["contents"] = Inserted(turns) if type(given) is list else [*turns, *repeated(given)]
    return changes


def _gemini_count(request: ParsedRequest, text: PromptText, counted: Document) -> Document:
    """Only the long form of this request has room for system text."""
    fields = request.body.fields
    name = spelled(fields, "generateContentRequest")
    inner = Body(dump(as_object(fields.get(name)) or {"contents": fields.get("contents")}))
    return {"contents": REMOVED, name: msgspec.Raw(inner.changed(_gemini(inner, text) | counted).patched({}))}


def _around_instructions(first: list[Document], own: list[Any], text: PromptText) -> Inserted:
    """The version's turns go after the system messages that the caller's begin with."""
    if not text.messages:
        return Inserted(first)
    instructions = takewhile(lambda item: as_object(item).get("role") in ("system", "developer"), own)
    return Inserted(first, text.turns(), len(list(instructions)))


_FORMATS: dict[str, tuple[str, Callable[[Body, PromptText], Document]]] = {
    "chat": ("chat", _chat),
    "responses": ("responses", _responses),
    "input_tokens": ("responses", _responses),
    "messages": ("messages", _messages),
    "count_tokens": ("messages", _messages),
    "gemini": ("gemini", _gemini),
    "gemini_count_tokens": ("gemini", _gemini),
}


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


def settings_of(family: str, content: VersionContent, request: ParsedRequest) -> Document:
    """The top-level fields to replace."""
    fields, changes = request.body.fields, dict[str, Any]()

    def put(path: list[str], value: Any) -> None:
        name = spelled({**fields, **changes}, path[0])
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
