"""Reads a caller's Responses request into a `ChatRequest`, and writes one for a Responses provider."""

import re
from collections.abc import Iterator
from typing import Any

from gateway.model.chat_request import (
    ChatRequest,
    Media,
    Reasoning,
    SignedReasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    Turn,
)
from gateway.wire.json import Document, Fields, as_object, as_text
from gateway.wire.openai import common as openai
from gateway.wire.request import AttemptSettings
from gateway.wire.translate import checked, families, media
from gateway.wire.translate.base import RequestWriter, present
from gateway.wire.translate.normalize import drop_cache_breakpoints
from gateway.wire.translate.translation import Translation, UntranslatableRequest

FIELD_NAMES = {"messages": "input", "response_format": "text.format", "reasoning_effort": "reasoning.effort"}

_SAMPLING = {name: name for name in ("temperature", "top_p")}
_TRANSLATED = frozenset(
    {"model", "input", "instructions", "stream", "stream_options", "max_output_tokens", "stop", "gateway", "include"}
    | {"tools", "tool_choice", "parallel_tool_calls", "text", "reasoning", "cache_control", *_SAMPLING}
)
_DROPPABLE = openai.DROPPABLE | {"truncation", "client_metadata", "max_tool_calls", "context_management"}
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def read_responses_request(fields: Fields, translation: Translation) -> ChatRequest:
    for name in ("previous_response_id", "conversation"):
        if fields.get(name):
            raise UntranslatableRequest(
                name, "names what only a Responses provider keeps. Send the whole conversation."
            )
    checked.check_fields(fields, translation, _TRANSLATED, _DROPPABLE)
    if type(included := fields.get("include")) is list and "message.output_text.logprobs" in included:
        raise checked.unknown_kind("include", "message.output_text.logprobs")
    chat = ChatRequest(sampling=checked.sampling(fields, _SAMPLING), cache=checked.cache_breakpoint(fields))
    chat.system.append(Text(checked.text(fields.get("instructions"), "instructions")))
    chat.tools += _read_tools(fields.get("tools"), "", translation)
    items = fields.get("input")
    for item in [{"role": "user", "content": items}] if type(items) is str else checked.objects(items, "input"):
        _read_item(item, chat, translation)
    openai.read_tool_choice(fields, chat)
    text = checked.mapping(fields.get("text"), "text")
    checked.check_fields(text, translation, ("format",), ("verbosity",), "text.")
    output = checked.mapping(text.get("format"), "text.format")
    chat.json_output = openai.read_json_output(output.get("type"), output, "text.format")
    reasoning = checked.mapping(fields.get("reasoning"), "reasoning")
    checked.check_fields(
        reasoning, translation, ("effort", "summary", "generate_summary"), ("context", "mode"), "reasoning."
    )
    if effort := checked.effort(reasoning.get("effort"), "reasoning.effort"):
        chat.reasoning = Reasoning(effort, shown=effort != "none")
    elif reasoning.get("summary"):
        chat.reasoning = Reasoning()
    return chat


def _read_tools(tools: Any, namespace: str, translation: Translation) -> Iterator[Tool]:
    for tool in checked.objects(tools, "tools"):
        kind = tool.get("type")
        if kind == "namespace":
            yield from _read_tools(tool.get("tools"), checked.text(tool.get("name"), "name"), translation)
        elif kind in ("function", "custom"):
            read = checked.tool(tool, "parameters")
            read.name = _joined(namespace, read.name, translation)
            if tool.get("defer_loading"):
                translation.drop("tools.defer_loading")
            if kind == "custom":
                _take_free_text(read, as_object(tool.get("format")), translation)
            yield read
        elif kind == "web_search" and tool.get("external_web_access") is False:
            translation.drop("tools.web_search")  # Codex offers this offline index in every call.
        else:
            raise checked.unknown_kind("tools", kind)


def _take_free_text(tool: Tool, grammar: Document, translation: Translation) -> None:
    """Turn a custom tool, which takes text, into a function with one string argument."""
    tool.schema = _FREE_TEXT
    translation.free_text_tools.add(tool.name)
    if definition := as_text(grammar.get("definition")):
        tool.description += f"\n\n`input` must follow this {as_text(grammar.get('syntax'))} grammar:\n{definition}"
        translation.drop("tools.format")  # The grammar is described, but not enforced.


def _joined(namespace: str, name: str, translation: Translation) -> str:
    """Return one name for a tool in a namespace, and note how to split it again in the answer."""
    if not namespace:
        return name
    translation.tool_namespaces[joined := f"{namespace}__{name}"] = namespace, name
    return joined


def _read_item(item: Document, chat: ChatRequest, translation: Translation) -> None:
    kind = item.get("type") or "message"
    if kind == "message":
        role, content = item.get("role"), openai.read_content(item.get("content"), _read_part)
        if role in ("system", "developer"):
            checked.add_instruction(chat, content, translation)
        elif role in ("user", "assistant"):
            chat.turns.append(Turn(role, list(content)))
        else:
            raise checked.unknown_kind("input", role)
    elif kind in ("function_call", "custom_tool_call"):
        name = _joined(as_text(item.get("namespace")), checked.text(item.get("name"), "name"), translation)
        arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
        chat.turns.append(Turn("assistant", checked.tool_call(translation, item.get("call_id"), name, arguments, None)))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        call_id = checked.result_id(item.get("call_id"), "call_id")
        chat.turns.append(Turn("user", [ToolResult(call_id, openai.read_content(item.get("output"), _read_part))]))
    elif kind == "reasoning":
        chat.turns.append(Turn("assistant", list(translation.unwrap_signature(as_text(item.get("encrypted_content"))))))
    elif kind == "additional_tools":
        chat.tools += _read_tools(item.get("tools"), "", translation)
    elif kind == "item_reference":
        raise UntranslatableRequest(
            "input",
            "refers to an item that the target does not keep. Send whole items. In the Vercel AI SDK, set "
            "`providerOptions: { openai: { store: false } }`, or use `openai.chat(…)`.",
        )
    else:
        raise checked.unknown_kind("input", kind)


def _read_part(part: Document) -> Text | Media:
    kind, name = part.get("type"), as_text(part.get("filename"))
    if kind in ("input_text", "output_text", "text", "refusal"):
        return Text(checked.text(part.get("refusal" if kind == "refusal" else "text"), "text"))
    if kind == "input_image":
        return media.image(as_text(part.get("image_url")), as_text(part.get("detail")), "input_image")
    if kind == "input_file" and (url := as_text(part.get("file_url"))):
        return media.from_url(url, media.PDF, "input_file", name)
    if kind == "input_file":
        return media.from_file(as_text(part.get("file_data")), name, "input_file")
    raise checked.unknown_kind("input", kind)


class ResponsesRequestWriter(RequestWriter):
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def write(self, stream: bool) -> Document:
        chat, translation = self.chat, self.translation
        if chat.continues_last_turn:
            raise translation.untranslatable("messages", openai.CANNOT_CONTINUE)
        drop_cache_breakpoints(chat, translation)
        # System text goes in the input, since JSON mode does not look for the word "JSON" in `instructions`.
        items = [{"role": "system", "content": part.text} for part in openai.system_text(chat)]
        items += [item for turn in chat.turns for item in self._items(turn)]
        # A caller in another format could neither use nor delete a stored response.
        body: Document = {"model": translation.model, "input": items, "store": False}
        body |= families.sampling_for(chat.sampling, _SAMPLING, translation)
        if chat.tools:
            body["tools"] = [
                {"type": "function", "strict": False, **openai.function(tool, translation)} for tool in chat.tools
            ]
            named = {"type": "function", "name": chat.required_tool}
            body["tool_choice"] = named if chat.required_tool else chat.tool_choice
            body["parallel_tool_calls"] = chat.parallel_calls
        if output := chat.json_output:
            with_schema = {"type": "json_schema", **openai.json_schema(output, translation)}
            body["text"] = {"format": with_schema if output.schema else {"type": "json_object"}}
        effort = families.openai_effort(chat.reasoning, translation)
        if not families.is_gpt_without_reasoning(translation.model):
            body["include"] = ["reasoning.encrypted_content"]
            is_shown = chat.reasoning and chat.reasoning.shown and chat.reasoning.effort != "none"
            body |= present(reasoning=present(effort=effort, summary="auto" if is_shown else None))
        return body | present(stream=stream)

    @staticmethod
    def apply_settings(body: Document, settings: AttemptSettings, translation: Translation) -> None:
        body |= present(max_output_tokens=settings.output_cap)

    def _items(self, turn: Turn) -> Iterator[Document]:
        content: list[Document] = []
        for part in turn.parts:
            if isinstance(part, SignedReasoning):
                # A caller can forge a wrapped signature. If it held only an id, the provider would look that up, and
                # might find another tenant's reasoning.
                if not part.block.get("encrypted_content"):
                    raise self.translation.untranslatable(
                        "messages", "holds a damaged signature. Send it back as it came."
                    )
                yield {**part.block, "type": "reasoning"}
            elif isinstance(part, ToolCall):
                yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
            elif isinstance(part, ToolResult):
                files = [self._part(inner) for inner in part.content if isinstance(inner, Media)]
                output = [self._part(Text(openai.result_text(part))), *files] if files else openai.result_text(part)
                yield {"type": "function_call_output", "call_id": part.call_id, "output": output}
            elif turn.role == "user":
                content.append(self._part(part))
            elif isinstance(part, Text):
                yield {"role": "assistant", "content": part.text}
            else:
                raise media.unsupported(part, self.translation)
        if content:
            yield {"role": "user", "content": content}

    def _part(self, part: Text | Media) -> Document:
        if isinstance(part, Text):
            return {"type": "input_text", "text": part.text}
        if part.media_type.startswith("image/"):
            return {"type": "input_image", "image_url": media.as_url(part), "detail": part.detail or "auto"}
        if part.media_type.startswith(("audio/", "video/")):
            raise media.unsupported(part, self.translation)
        if part.url:
            return {"type": "input_file", "file_url": part.url}
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": media.as_url(part)}
