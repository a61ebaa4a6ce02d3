import re
from collections.abc import Iterator, Sequence
from typing import Any

from gateway.model.chat_request import (
    ChatRequest,
    Media,
    Part,
    Reasoning,
    SignedReasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
)
from gateway.wire.json import Document, Fields, as_count, as_object, as_text
from gateway.wire.messages.translate_request import with_cache_control
from gateway.wire.openai.settings import (
    CANNOT_CONTINUE,
    HARMLESS,
    function,
    json_schema,
    read_function,
    read_json_output,
    read_tool_choice,
    result_text,
    system_text,
)
from gateway.wire.request import AttemptSettings
from gateway.wire.translate import checked as given
from gateway.wire.translate import families, media
from gateway.wire.translate.base import RequestWriter
from gateway.wire.translate.normalize import has_cache_breakpoints
from gateway.wire.translate.translation import Translation, UntranslatableRequest

SIGNATURE_FIELD = "reasoning_signature"

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")}
_CARRIED = frozenset(
    {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop", "n", "gateway"}
    | {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning"}
    | {"thinking", "cache_control", "modalities", *_SAMPLING}
)


def read_chat_request(fields: Fields, translation: Translation) -> ChatRequest:
    given.check_fields(fields, translation, _CARRIED, HARMLESS)
    if fields.get("modalities") not in (None, ["text"]):
        raise UntranslatableRequest("modalities", 'can only be ["text"] on this target.')
    prompt = ChatRequest(sampling=given.sampling(fields, _SAMPLING), cache=given.cache_breakpoint(fields))
    for message in given.objects(fields.get("messages"), "messages"):
        _read_message(message, prompt, translation)
    prompt.tools = [_read_tool(tool) for tool in given.objects(fields.get("tools"), "tools")]
    read_tool_choice(fields, prompt)
    output = given.mapping(fields.get("response_format"), "response_format")
    prompt.json_output = read_json_output(output.get("type"), as_object(output.get("json_schema")), "response_format")
    prompt.reasoning = _read_reasoning(fields)
    return prompt


def _read_reasoning(fields: Fields) -> Reasoning | None:
    """`reasoning` is OpenRouter's form. `thinking` is DeepSeek's, and Anthropic's on its own chat endpoint."""
    options = given.mapping(fields.get("reasoning"), "reasoning")
    options = options | given.mapping(fields.get("thinking"), "thinking")
    effort = given.effort(fields.get("reasoning_effort") or options.get("effort"), "reasoning_effort")
    if options.get("enabled") is False or options.get("type") == "disabled":
        effort = "none"
    budget = as_count(options.get("max_tokens") or options.get("budget_tokens")) or None
    return Reasoning(effort, budget, not options.get("exclude")) if effort or options else None


def _read_tool(tool: Document) -> Tool:
    if tool.get("type", "function") != "function":
        raise given.unknown_kind("tools", tool.get("type"))
    function = given.mapping(tool.get("function"), "function")
    read = read_function(function)
    read.cache = given.cache_breakpoint(tool) or given.cache_breakpoint(function)
    return read


def _read_message(message: Document, prompt: ChatRequest, translation: Translation) -> None:
    role, content = message.get("role"), _read_content(message.get("content") or message.get("refusal"))
    for name in ("function_call", "audio", "prefix"):
        if message.get(name):
            raise UntranslatableRequest(f"messages.{name}", given.NO_COUNTERPART)
    if message.get("name") and role != "tool":
        translation.drop("messages.name")
    parts: list[Part] = list(content)
    if role in ("system", "developer"):
        given.add_instruction(prompt, content, translation)
    elif role == "user":
        prompt.turns.append(Turn("user", parts))
    elif role == "tool":
        parts = [ToolResult(given.result_id(message.get("tool_call_id"), "tool_call_id"), content)]
        prompt.turns.append(Turn("user", parts))
    elif role == "assistant":
        if seal := as_text(message.get(SIGNATURE_FIELD)):
            parts[:0] = translation.unseal(seal)
        for call in given.objects(message.get("tool_calls"), "tool_calls"):
            if not (function := as_object(call.get("function"))):
                raise given.unknown_kind("tool_calls", call.get("type"))
            mark = given.cache_breakpoint(call)
            parts += given.tool_call(translation, call.get("id"), function.get("name"), function.get("arguments"), mark)
        if any(map(message.get, _REASONING_FIELDS)) and not any(isinstance(part, SignedReasoning) for part in parts):
            translation.drop("earlier_reasoning")
        prompt.turns.append(Turn("assistant", parts))
    else:
        raise given.unknown_kind("messages", role)
    if parts:
        parts[-1].cache = parts[-1].cache or given.cache_breakpoint(message)


def _read_content(content: Any) -> list[Text | Media]:
    if type(content) is str:
        return [Text(content)]
    parts = []
    for part in given.objects(content, "content"):
        if part.get("type") != "thinking":  # Mistral's, which is for Mistral alone
            parts.append(_read_part(part))
            parts[-1].cache = given.cache_breakpoint(part)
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


_PROVIDER_SAMPLING = {name: name for name in ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


class ChatRequestWriter(RequestWriter):
    valid_id = re.compile(r".{1,40}")

    def body(self, outgoing: AttemptSettings, stream: bool) -> Document:
        body = {"model": outgoing.model, **self.shared}
        if outgoing.output_cap is not None:
            name = "max_completion_tokens" if outgoing.knows_max_completion_tokens else "max_tokens"
            body[name] = outgoing.output_cap
        if outgoing.stops:
            body["stop"] = outgoing.stops
        if stream:
            body["stream"] = True
            if outgoing.ask_for_usage:
                body["stream_options"] = {"include_usage": True}
        return body

    def _write(self) -> Document:
        prompt, translation = self.prompt, self.translation
        if prompt.continues_last_turn:
            raise translation.unsupported("messages", CANNOT_CONTINUE)
        # Routers pass these marks on to Claude. Other models cache unasked, and their servers may reject the field.
        self._takes_marks = families.is_claude(translation.model)
        if not self._takes_marks and has_cache_breakpoints(prompt):
            translation.drop("cache_control")
        system = system_text(prompt)
        messages = [{"role": "system", "content": self._content(system)}] if system else []
        for turn in prompt.turns:
            messages += self._from_user(turn.parts) if turn.role == "user" else [self._from_assistant(turn.parts)]
        body: Document = {
            "messages": messages,
            **families.sampling_for(prompt.sampling, _PROVIDER_SAMPLING, translation),
        }
        if prompt.tools:
            body["tools"] = [
                self._marked({"type": "function", "function": function(tool, translation)}, tool)
                for tool in prompt.tools
            ]
            if prompt.required_tool:
                body["tool_choice"] = {"type": "function", "function": {"name": prompt.required_tool}}
            elif prompt.tool_choice != "auto":
                body["tool_choice"] = prompt.tool_choice
            if not prompt.parallel_calls:
                body["parallel_tool_calls"] = False
        if output := prompt.json_output:
            with_schema = {"type": "json_schema", "json_schema": json_schema(output, translation)}
            body["response_format"] = with_schema if output.schema else {"type": "json_object"}
        if effort := families.openai_effort(prompt.reasoning, translation):
            body["reasoning_effort"] = effort
        return with_cache_control(body, prompt.cache) if self._takes_marks else body

    def _from_user(self, parts: list[Part]) -> Iterator[Document]:
        content: list[Text | Media] = []
        for part in parts:
            if isinstance(part, ToolResult):
                text = self._content([Text(result_text(part), part.cache)])
                yield {"role": "tool", "tool_call_id": part.call_id, "content": text}
                content += [inner for inner in part.content if isinstance(inner, Media)]  # a tool's message is all text
            elif isinstance(part, Text | Media):
                content.append(part)
        if content:
            yield {"role": "user", "content": self._content(content)}

    def _from_assistant(self, parts: list[Part]) -> Document:
        message: Document = {"role": "assistant"}
        texts: list[Text] = []
        calls: list[Document] = []
        for_next_call: Document = {}
        for part in parts:
            if isinstance(part, Text):
                texts.append(part)
            elif isinstance(part, SignedReasoning):
                message |= {
                    key: part.block[key] for key in ("reasoning_content", "reasoning_details") if key in part.block
                }
                for_next_call |= {key: part.block[key] for key in ("extra_content",) if key in part.block}
            elif isinstance(part, ToolCall):
                call = {"name": part.name, "arguments": part.arguments}
                calls.append({"id": part.id, "type": "function", "function": call, **for_next_call})
                for_next_call = {}
            elif isinstance(part, Media):
                raise media.refusal(part, self.translation)
        message["content"] = self._content(texts) if texts or not calls else None
        return message | {"tool_calls": calls} if calls else message

    def _content(self, parts: Sequence[Text | Media]) -> str | list[Document]:
        """A string where that loses nothing, since some servers take nothing else."""
        texts = [part.text for part in parts if isinstance(part, Text) and not (part.cache and self._takes_marks)]
        if len(texts) == len(parts):
            return "\n\n".join(texts)
        return [self._marked(self._part(part), part) for part in parts]

    def _part(self, part: Text | Media) -> Document:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if part.media_type.startswith("image/"):
            detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": media.as_url(part), **detail}}
        if part.data and part.media_type in _AUDIO_FORMATS:
            return {
                "type": "input_audio",
                "input_audio": {"data": part.data, "format": _AUDIO_FORMATS[part.media_type]},
            }
        if part.data and part.media_type == media.PDF:
            return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": media.as_url(part)}}
        raise media.refusal(part, self.translation)

    def _marked(self, written: Document, source: Text | Media | Tool) -> Document:
        return with_cache_control(written, source.cache) if self._takes_marks else written
