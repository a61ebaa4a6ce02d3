"""Reads a caller's Chat Completions request into a `ChatRequest`, and writes one for a Chat Completions provider."""

import re
from collections.abc import Iterator, Sequence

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
from gateway.wire.openai import common as openai
from gateway.wire.request import AttemptSettings
from gateway.wire.translate import checked, families, media
from gateway.wire.translate.base import RequestWriter, present
from gateway.wire.translate.normalize import drop_cache_breakpoints
from gateway.wire.translate.translation import Translation, UntranslatableRequest

SIGNATURE_FIELD = "reasoning_signature"

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")}
_TRANSLATED = frozenset(
    {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "stop", "n", "gateway"}
    | {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "reasoning"}
    | {"thinking", "cache_control", "modalities", *_SAMPLING}
)


def read_chat_request(fields: Fields, translation: Translation) -> ChatRequest:
    checked.check_fields(fields, translation, _TRANSLATED, openai.DROPPABLE)
    if fields.get("modalities") not in (None, ["text"]):
        raise UntranslatableRequest("modalities", 'can only be ["text"] on this target.')
    chat = ChatRequest(sampling=checked.sampling(fields, _SAMPLING), cache=checked.cache_breakpoint(fields))
    for message in checked.objects(fields.get("messages"), "messages"):
        _read_message(message, chat, translation)
    chat.tools = [_read_tool(tool) for tool in checked.objects(fields.get("tools"), "tools")]
    openai.read_tool_choice(fields, chat)
    output = checked.mapping(fields.get("response_format"), "response_format")
    details = as_object(output.get("json_schema"))
    chat.json_output = openai.read_json_output(output.get("type"), details, "response_format")
    chat.reasoning = _read_reasoning(fields)
    return chat


def _read_reasoning(fields: Fields) -> Reasoning | None:
    """Read `reasoning_effort`, OpenRouter's `reasoning`, and DeepSeek's and Anthropic's `thinking`."""
    options = checked.mapping(fields.get("reasoning"), "reasoning")
    options = options | checked.mapping(fields.get("thinking"), "thinking")
    effort = checked.effort(fields.get("reasoning_effort") or options.get("effort"), "reasoning_effort")
    if options.get("enabled") is False or options.get("type") == "disabled":
        effort = "none"
    budget = as_count(options.get("max_tokens") or options.get("budget_tokens")) or None
    return Reasoning(effort, budget, not options.get("exclude")) if effort or options else None


def _read_tool(tool: Document) -> Tool:
    if tool.get("type", "function") != "function":
        raise checked.unknown_kind("tools", tool.get("type"))
    read = checked.tool(checked.mapping(tool.get("function"), "function"), "parameters")
    read.cache = checked.cache_breakpoint(tool) or read.cache
    return read


def _read_message(message: Document, chat: ChatRequest, translation: Translation) -> None:
    role = message.get("role")
    content = openai.read_content(message.get("content") or message.get("refusal"), _read_part)
    for name in ("function_call", "audio", "prefix"):
        if message.get(name):
            raise UntranslatableRequest(f"messages.{name}", checked.NO_COUNTERPART)
    if message.get("name") and role != "tool":
        translation.drop("messages.name")
    parts: list[Part] = list(content)
    if role in ("system", "developer"):
        checked.add_instruction(chat, content, translation)
    elif role == "user":
        chat.turns.append(Turn("user", parts))
    elif role == "tool":
        parts = [ToolResult(checked.result_id(message.get("tool_call_id"), "tool_call_id"), content)]
        chat.turns.append(Turn("user", parts))
    elif role == "assistant":
        if wrapped := as_text(message.get(SIGNATURE_FIELD)):
            parts[:0] = translation.unwrap_signature(wrapped)
        for call in checked.objects(message.get("tool_calls"), "tool_calls"):
            if not (function := as_object(call.get("function"))):
                raise checked.unknown_kind("tool_calls", call.get("type"))
            cache = checked.cache_breakpoint(call)
            parts += checked.tool_call(
                translation, call.get("id"), function.get("name"), function.get("arguments"), cache
            )
        if any(map(message.get, _REASONING_FIELDS)) and not any(isinstance(part, SignedReasoning) for part in parts):
            translation.drop("earlier_reasoning")
        chat.turns.append(Turn("assistant", parts))
    else:
        raise checked.unknown_kind("messages", role)
    if parts:
        parts[-1].cache = parts[-1].cache or checked.cache_breakpoint(message)


def _read_part(part: Document) -> Text | Media | None:
    kind = as_text(part.get("type"))
    value = part.get(kind)
    details = as_object(value)
    if kind in ("text", "refusal"):
        return Text(checked.text(value, kind))
    if kind == "image_url":
        return media.image(as_text(value) or as_text(details.get("url")), as_text(details.get("detail")), kind)
    if kind == "file":
        return media.from_file(as_text(details.get("file_data")), as_text(details.get("filename")), kind)
    if kind == "input_audio":
        return media.from_data(f"audio/{as_text(details.get('format'))}", as_text(details.get("data")), kind)
    if kind == "thinking":  # Only Mistral can read its own thinking parts.
        return None
    raise checked.unknown_kind("messages", kind)


_PROVIDER_SAMPLING = {name: name for name in ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")}
_SIGNED_FIELDS = ("reasoning_content", "reasoning_details")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}


class ChatRequestWriter(RequestWriter):
    valid_id = re.compile(r".{1,40}")

    def write(self, stream: bool) -> Document:
        chat, translation = self.chat, self.translation
        if chat.continues_last_turn:
            raise translation.untranslatable("messages", openai.CANNOT_CONTINUE)
        # Routers pass breakpoints on to Claude. Other models cache unasked, and their servers may reject the field.
        self._takes_breakpoints = families.is_claude(translation.model)
        if not self._takes_breakpoints:
            drop_cache_breakpoints(chat, translation)
        system = openai.system_text(chat)
        messages = [{"role": "system", "content": self._content(system)}] if system else []
        for turn in chat.turns:
            messages += self._from_user(turn.parts) if turn.role == "user" else [self._from_assistant(turn.parts)]
        body: Document = {"model": translation.model, "messages": messages}
        body |= families.sampling_for(chat.sampling, _PROVIDER_SAMPLING, translation)
        if chat.tools:
            body["tools"] = [
                self._with_breakpoint({"type": "function", "function": openai.function(tool, translation)}, tool)
                for tool in chat.tools
            ]
            if chat.required_tool:
                body["tool_choice"] = {"type": "function", "function": {"name": chat.required_tool}}
            elif chat.tool_choice != "auto":
                body["tool_choice"] = chat.tool_choice
            if not chat.parallel_calls:
                body["parallel_tool_calls"] = False
        if output := chat.json_output:
            with_schema = {"type": "json_schema", "json_schema": openai.json_schema(output, translation)}
            body["response_format"] = with_schema if output.schema else {"type": "json_object"}
        if effort := families.openai_effort(chat.reasoning, translation):
            body["reasoning_effort"] = effort
        return self._with_breakpoint(body, chat) | present(stream=stream)

    @staticmethod
    def apply_settings(body: Document, settings: AttemptSettings, translation: Translation) -> None:
        if settings.output_cap is not None:
            name = "max_completion_tokens" if settings.knows_max_completion_tokens else "max_tokens"
            body[name] = settings.output_cap
        options = {"include_usage": True} if "stream" in body and settings.ask_for_usage else None
        body |= present(stop=settings.stops, stream_options=options)

    def _from_user(self, parts: list[Part]) -> Iterator[Document]:
        content: list[Text | Media] = []
        for part in parts:
            if isinstance(part, ToolResult):
                text = self._content([Text(openai.result_text(part), part.cache)])
                yield {"role": "tool", "tool_call_id": part.call_id, "content": text}
                # A tool's message holds only text, so its attachments follow in a user's message.
                content += [inner for inner in part.content if isinstance(inner, Media)]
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
                message |= {key: part.block[key] for key in _SIGNED_FIELDS if key in part.block}
                for_next_call |= {key: part.block[key] for key in ("extra_content",) if key in part.block}
            elif isinstance(part, ToolCall):
                call = {"name": part.name, "arguments": part.arguments}
                calls.append({"id": part.id, "type": "function", "function": call, **for_next_call})
                for_next_call = {}
            elif isinstance(part, Media):
                raise media.unsupported(part, self.translation)
        message["content"] = self._content(texts) if texts or not calls else None
        return message | {"tool_calls": calls} if calls else message

    def _content(self, parts: Sequence[Text | Media]) -> str | list[Document]:
        """Write a message's content, as a string if that loses nothing, since some servers take no list."""
        texts = [part.text for part in parts if isinstance(part, Text) and not (part.cache and self._takes_breakpoints)]
        if len(texts) == len(parts):
            return "\n\n".join(texts)
        return [self._with_breakpoint(self._part(part), part) for part in parts]

    def _part(self, part: Text | Media) -> Document:
        if isinstance(part, Text):
            return {"type": "text", "text": part.text}
        if part.media_type.startswith("image/"):
            detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": media.as_url(part), **detail}}
        if part.data and part.media_type in _AUDIO_FORMATS:
            audio = {"data": part.data, "format": _AUDIO_FORMATS[part.media_type]}
            return {"type": "input_audio", "input_audio": audio}
        if part.data and part.media_type == media.PDF:
            return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": media.as_url(part)}}
        raise media.unsupported(part, self.translation)

    def _with_breakpoint(self, written: Document, source: Text | Media | Tool | ChatRequest) -> Document:
        return with_cache_control(written, source.cache) if self._takes_breakpoints else written
