from typing import Any

from gateway.model.prompt import Media, Part, Prompt, Reasoning, Signed, Text, Tool, ToolResult, Turn
from gateway.wire.documents import Document, as_count, as_object, as_text
from gateway.wire.openai.read_settings import HARMLESS, read_function, read_json_output, read_tool_choice
from gateway.wire.translate import given, media
from gateway.wire.translate.crossing import Crossing, Unsupported

SEAL_FIELD = "reasoning_signature"

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")}
_CARRIED = frozenset(
    {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop", "n", "gateway"}
    | {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning"}
    | {"thinking", "cache_control", "modalities", *_SAMPLING}
)


def read_prompt(fields: Document, crossing: Crossing) -> Prompt:
    given.check_fields(fields, crossing, _CARRIED, HARMLESS)
    if fields.get("modalities") not in (None, ["text"]):
        raise Unsupported("modalities", 'can only be ["text"] on this target.')
    prompt = Prompt(sampling=given.sampling(fields, _SAMPLING), cache=given.cache_mark(fields))
    for message in given.objects(fields.get("messages"), "messages"):
        _read_message(message, prompt, crossing)
    prompt.tools = [_read_tool(tool) for tool in given.objects(fields.get("tools"), "tools")]
    read_tool_choice(fields, prompt)
    output = given.an_object(fields.get("response_format"), "response_format")
    prompt.json_output = read_json_output(output.get("type"), as_object(output.get("json_schema")), "response_format")
    prompt.reasoning = _read_reasoning(fields)
    return prompt


def _read_reasoning(fields: Document) -> Reasoning | None:
    """`reasoning` is OpenRouter's form. `thinking` is DeepSeek's, and Anthropic's on its own chat endpoint."""
    options = given.an_object(fields.get("reasoning"), "reasoning")
    options = options | given.an_object(fields.get("thinking"), "thinking")
    effort = given.effort(fields.get("reasoning_effort") or options.get("effort"), "reasoning_effort")
    if options.get("enabled") is False or options.get("type") == "disabled":
        effort = "none"
    budget = as_count(options.get("max_tokens") or options.get("budget_tokens")) or None
    return Reasoning(effort, budget, not options.get("exclude")) if effort or options else None


def _read_tool(tool: Document) -> Tool:
    if tool.get("type", "function") != "function":
        raise given.unknown_kind("tools", tool.get("type"))
    function = given.an_object(tool.get("function"), "function")
    read = read_function(function)
    read.cache = given.cache_mark(tool) or given.cache_mark(function)
    return read


def _read_message(message: Document, prompt: Prompt, crossing: Crossing) -> None:
    role, content = message.get("role"), _read_content(message.get("content") or message.get("refusal"))
    for name in ("function_call", "audio", "prefix"):
        if message.get(name):
            raise Unsupported(f"messages.{name}", given.NO_COUNTERPART)
    if message.get("name") and role != "tool":
        crossing.drop("messages.name")
    parts: list[Part] = list(content)
    if role in ("system", "developer"):
        given.add_instruction(prompt, content, crossing)
    elif role == "user":
        prompt.turns.append(Turn("user", parts))
    elif role == "tool":
        parts = [ToolResult(given.result_id(message.get("tool_call_id"), "tool_call_id"), content)]
        prompt.turns.append(Turn("user", parts))
    elif role == "assistant":
        if seal := as_text(message.get(SEAL_FIELD)):
            parts[:0] = crossing.unseal(seal)
        for call in given.objects(message.get("tool_calls"), "tool_calls"):
            if not (function := as_object(call.get("function"))):
                raise given.unknown_kind("tool_calls", call.get("type"))
            mark = given.cache_mark(call)
            parts += given.tool_call(crossing, call.get("id"), function.get("name"), function.get("arguments"), mark)
        if any(map(message.get, _REASONING_FIELDS)) and not any(isinstance(part, Signed) for part in parts):
            crossing.drop("earlier_reasoning")
        prompt.turns.append(Turn("assistant", parts))
    else:
        raise given.unknown_kind("messages", role)
    if parts:
        parts[-1].cache = parts[-1].cache or given.cache_mark(message)


def _read_content(content: Any) -> list[Text | Media]:
    if type(content) is str:
        return [Text(content)]
    parts = []
    for part in given.objects(content, "content"):
        if part.get("type") != "thinking":  # Mistral's, which is for Mistral alone
            parts.append(_read_part(part))
            parts[-1].cache = given.cache_mark(part)
    return parts


def _read_part(part: Document) -> Text | Media:
    kind = as_text(part.get("type"))
    value = part.get(kind)
    details = as_object(value)
    if kind in ("text", "refusal"):
        return Text(given.text(value, kind))
    if kind == "image_url":
        return media.image(as_text(value) or as_text(details.get("url")), as_text(details.get("detail")), kind)
    if kind == "file":
        return media.from_file(as_text(details.get("file_data")), as_text(details.get("filename")), kind)
    if kind == "input_audio":
        return media.from_data(f"audio/{as_text(details.get('format'))}", as_text(details.get("data")), kind)
    raise given.unknown_kind("messages", kind)
