from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from gateway.model.prompt import JsonOutput, Media, Part, Prompt, Reasoning, Text, Tool, ToolResult, Turn
from gateway.wire.documents import Document, as_count, as_text, dump
from gateway.wire.gemini.spelling import camel_cased
from gateway.wire.translate import given, media, schemas
from gateway.wire.translate.crossing import Crossing, Unsupported

SAMPLING = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "frequency_penalty": "frequencyPenalty",
    "presence_penalty": "presencePenalty",
}
FIELD_NAMES = SAMPLING | {
    "messages": "contents",
    "n": "candidateCount",
    "response_format": "responseMimeType",
    "reasoning_effort": "thinkingConfig",
}

_CARRIED = ("model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "gateway")
_HARMLESS = ("labels", "serviceTier", "store", "safetySettings")
_HARMLESS_FOR_TOOLS = ("includeServerSideToolInvocations",)
_CARRIED_CONFIG = frozenset(
    {"maxOutputTokens", "candidateCount", "stopSequences", "thinkingConfig", "responseModalities", *SAMPLING.values()}
    | {"responseMimeType", "responseSchema", "responseJsonSchema"}
)


def read_prompt(fields: Document, crossing: Crossing) -> Prompt:
    fields = camel_cased(fields)
    given.check_fields(fields, crossing, _CARRIED, _HARMLESS)
    for setting in _each(fields.get("safetySettings"), "safetySettings"):
        if setting.get("threshold") not in ("OFF", "BLOCK_NONE"):
            raise Unsupported("safetySettings", "asks for a filter that only Google applies. Remove it.")
    config = _one(fields.get("generationConfig"), "generationConfig")
    given.check_fields(config, crossing, _CARRIED_CONFIG, ("mediaResolution", "enableEnhancedCivicAnswers"))
    if config.get("responseModalities") not in (None, [], ["TEXT"]):
        raise Unsupported("responseModalities", 'can only be ["TEXT"] on this target.')
    prompt = Prompt(sampling=given.sampling(config, SAMPLING), json_output=_read_json_output(config))
    for content in _each(fields.get("systemInstruction"), "systemInstruction"):
        for part in map(_read_content, filter(None, _each(content.get("parts"), "parts"))):
            if not isinstance(part, Text):
                raise Unsupported("systemInstruction", "has an attachment. Move it to a user's message.")
            prompt.system.append(part)
    history = _History(crossing)
    prompt.turns = list(_joined(history.read(content) for content in _each(fields.get("contents"), "contents")))
    for tool in _each(fields.get("tools"), "tools"):
        if others := tool.keys() - {"functionDeclarations"}:
            raise given.unknown_kind("tools", min(others))
        prompt.tools += map(_read_function, _each(tool.get("functionDeclarations"), "functionDeclarations"))
    tool_config = _one(fields.get("toolConfig"), "toolConfig")
    given.check_fields(tool_config, crossing, ("functionCallingConfig",), _HARMLESS_FOR_TOOLS, "toolConfig.")
    _read_tool_choice(tool_config, prompt)
    if thinking := _one(config.get("thinkingConfig"), "thinkingConfig"):
        level, budget = as_text(thinking.get("thinkingLevel")).lower(), thinking.get("thinkingBudget")
        effort = given.effort(None if level in ("", "thinking_level_unspecified") else level, "thinkingLevel")
        shown = bool(thinking.get("includeThoughts"))
        prompt.reasoning = Reasoning("none" if budget == 0 else effort, as_count(budget) or None, shown)
    return prompt


def _joined(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Google's SDKs keep a streamed answer in the pieces in which it came."""
    for role, run in groupby(turns, lambda turn: turn.role):
        parts: list[Part] = []
        for is_text, group in groupby((part for turn in run for part in turn.parts), lambda it: isinstance(it, Text)):
            if is_text and role == "assistant":
                parts.append(Text("".join(part.text for part in group if isinstance(part, Text))))
            else:
                parts += group
        yield Turn(role, parts)


def _one(value: Any, name: str) -> Document:
    return camel_cased(given.an_object(value, name))


def _each(value: Any, name: str) -> list[Document]:
    return [camel_cased(item) for item in given.objects([value] if type(value) is dict else value, name)]


def _schema(holder: Document, json_name: str, openapi_name: str) -> Document:
    schema = given.an_object(holder.get(json_name), json_name)
    return schema or schemas.from_openapi(given.an_object(holder.get(openapi_name), openapi_name))


def _read_json_output(config: Document) -> JsonOutput | None:
    kind = config.get("responseMimeType") or "text/plain"
    if kind not in ("text/plain", "application/json"):
        raise given.unknown_kind("responseMimeType", kind)
    schema = _schema(config, "responseJsonSchema", "responseSchema")
    return JsonOutput(schema or None) if schema or kind == "application/json" else None


def _read_function(function: Document) -> Tool:
    schema = schemas.of_tool(_schema(function, "parametersJsonSchema", "parameters"))
    return Tool(
        given.text(function.get("name"), "name"), given.text(function.get("description"), "description"), schema
    )


def _read_tool_choice(config: Document, prompt: Prompt) -> None:
    calling = _one(config.get("functionCallingConfig"), "functionCallingConfig")
    mode, allowed = as_text(calling.get("mode")).upper(), calling.get("allowedFunctionNames")
    if mode not in ("", "MODE_UNSPECIFIED", "AUTO", "VALIDATED", "ANY", "NONE"):
        raise given.unknown_kind("functionCallingConfig.mode", mode)
    prompt.tool_choice = "required" if mode == "ANY" else "none" if mode == "NONE" else "auto"
    if allowed and type(allowed) is list:
        names = set(map(as_text, allowed))
        if mode == "ANY" and len(names) == 1:
            prompt.required_tool = names.pop()
        else:
            prompt.tools = [tool for tool in prompt.tools if tool.name in names]


class _History:
    """Calls and results mostly have no ids here, and are paired by name and order."""

    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
        self._calls = 0

    def read(self, content: Document) -> Turn:
        from_model = content.get("role") in ("model", "assistant")
        parts = [read for part in _each(content.get("parts"), "parts") for read in self._read_part(part, from_model)]
        if not from_model and not any(isinstance(part, ToolResult) for part in parts):
            self._unanswered.clear()
        return Turn("assistant" if from_model else "user", parts)

    def _read_part(self, part: Document, from_model: bool) -> Iterator[Part]:
        if (seal := as_text(part.pop("thoughtSignature", None))) and from_model:
            yield from self._crossing.unseal(seal)
        if part.pop("thought", None) or not part:
            return
        if from_model and (call := _one(part.get("functionCall"), "functionCall")):
            self._calls += 1
            call_id = as_text(call.get("id")) or f"call_{self._calls}"
            self._unanswered[as_text(call.get("name"))].append(call_id)
            yield from given.tool_call(self._crossing, call_id, call.get("name"), call.get("args"), None)
        elif not from_model and (result := _one(part.get("functionResponse"), "functionResponse")):
            yield self._read_result(result)
        else:
            yield _read_content(part)

    def _read_result(self, result: Document) -> ToolResult:
        waiting, call_id = self._unanswered[as_text(result.get("name"))], as_text(result.get("id"))
        if waiting:
            call_id = call_id if call_id in waiting else waiting[0]
            waiting.remove(call_id)
        response = given.an_object(result.get("response"), "functionResponse.response")
        only = next(iter(response)) if len(response) == 1 and response.get("error", True) else None
        value = response[only] if only in ("output", "result", "error") else response
        text = Text(value if type(value) is str else dump(value).decode())
        return ToolResult(call_id, [text, *map(_read_content, _each(result.get("parts"), "parts"))], only == "error")


def _read_content(part: Document) -> Text | Media:
    if part.get("videoMetadata"):  # names the clip to be watched
        raise Unsupported("videoMetadata", given.NO_COUNTERPART)
    if "text" in part:
        return Text(given.text(part["text"], "text"))
    if blob := _one(part.get("inlineData"), "inlineData"):
        return media.from_data(as_text(blob.get("mimeType")), as_text(blob.get("data")), "inlineData")
    if file := _one(part.get("fileData"), "fileData"):
        url = as_text(file.get("fileUri"))
        if url.startswith("https://generativelanguage.googleapis.com/"):
            raise Unsupported("fileData", "names a file that only Google can read. Send its data instead.")
        read = media.from_url(url, "application/octet-stream", "fileData")
        if isinstance(read, Media):
            read.media_type = as_text(file.get("mimeType")) or read.media_type
        return read
    raise given.unknown_kind("contents", min(part, default=None))
