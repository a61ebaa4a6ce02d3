from collections.abc import Iterator
from typing import Any

from gateway.model.prompt import Media, Prompt, Reasoning, Text, Tool, ToolResult, Turn
from gateway.wire.documents import Document, as_object, as_text
from gateway.wire.openai.read_settings import HARMLESS, read_function, read_json_output, read_tool_choice
from gateway.wire.translate import given, media
from gateway.wire.translate.crossing import Crossing, Unsupported

FIELD_NAMES = {"messages": "input", "response_format": "text.format", "reasoning_effort": "reasoning.effort"}

_SAMPLING = {name: name for name in ("temperature", "top_p")}
_CARRIED = frozenset(
    {"model", "input", "instructions", "stream", "stream_options", "max_output_tokens", "stop", "gateway", "include"}
    | {"tools", "tool_choice", "parallel_tool_calls", "text", "reasoning", "cache_control", *_SAMPLING}
)
_HARMLESS = HARMLESS | {"truncation", "client_metadata", "max_tool_calls", "context_management"}
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def read_prompt(fields: Document, crossing: Crossing) -> Prompt:
    for name in ("previous_response_id", "conversation"):
        if fields.get(name):
            raise Unsupported(name, "names what only a Responses provider keeps. Send the whole conversation.")
    given.check_fields(fields, crossing, _CARRIED, _HARMLESS)
    if type(included := fields.get("include")) is list and "message.output_text.logprobs" in included:
        raise given.unknown_kind("include", "message.output_text.logprobs")
    prompt = Prompt(sampling=given.sampling(fields, _SAMPLING), cache=given.cache_mark(fields))
    prompt.system.append(Text(given.text(fields.get("instructions"), "instructions")))
    prompt.tools += _read_tools(fields.get("tools"), "", crossing)
    items = fields.get("input")
    for item in [{"role": "user", "content": items}] if type(items) is str else given.objects(items, "input"):
        _read_item(item, prompt, crossing)
    read_tool_choice(fields, prompt)
    text = given.an_object(fields.get("text"), "text")
    given.check_fields(text, crossing, ("format",), ("verbosity",), "text.")
    output = given.an_object(text.get("format"), "text.format")
    prompt.json_output = read_json_output(output.get("type"), output, "text.format")
    reasoning = given.an_object(fields.get("reasoning"), "reasoning")
    given.check_fields(
        reasoning, crossing, ("effort", "summary", "generate_summary"), ("context", "mode"), "reasoning."
    )
    if effort := given.effort(reasoning.get("effort"), "reasoning.effort"):
        prompt.reasoning = Reasoning(effort, shown=effort != "none")
    elif reasoning.get("summary"):
        prompt.reasoning = Reasoning()
    return prompt


def _read_tools(tools: Any, namespace: str, crossing: Crossing) -> Iterator[Tool]:
    for tool in given.objects(tools, "tools"):
        kind = tool.get("type")
        if kind == "namespace":
            yield from _read_tools(tool.get("tools"), given.text(tool.get("name"), "name"), crossing)
        elif kind in ("function", "custom"):
            read = read_function(tool)
            read.name, read.cache = _joined(namespace, read.name, crossing), given.cache_mark(tool)
            if tool.get("defer_loading"):
                crossing.drop("tools.defer_loading")
            if kind == "custom":
                _take_free_text(read, as_object(tool.get("format")), crossing)
            yield read
        elif kind == "web_search" and tool.get("external_web_access") is False:
            crossing.drop("tools.web_search")  # Codex offers this offline index in every call, unasked
        else:
            raise given.unknown_kind("tools", kind)


def _take_free_text(tool: Tool, grammar: Document, crossing: Crossing) -> None:
    tool.schema = _FREE_TEXT
    crossing.free_text_tools.add(tool.name)
    if definition := as_text(grammar.get("definition")):
        tool.description += f"\n\n`input` must follow this {as_text(grammar.get('syntax'))} grammar:\n{definition}"
        crossing.drop("tools.format")  # described, but not enforced


def _joined(namespace: str, name: str, crossing: Crossing) -> str:
    if not namespace:
        return name
    crossing.namespaces[joined := f"{namespace}__{name}"] = namespace, name
    return joined


def _read_item(item: Document, prompt: Prompt, crossing: Crossing) -> None:
    kind = item.get("type") or "message"
    if kind == "message":
        role, content = item.get("role"), _read_content(item.get("content"))
        if role in ("system", "developer"):
            given.add_instruction(prompt, content, crossing)
        elif role in ("user", "assistant"):
            prompt.turns.append(Turn(role, list(content)))
        else:
            raise given.unknown_kind("input", role)
    elif kind in ("function_call", "custom_tool_call"):
        name = _joined(as_text(item.get("namespace")), given.text(item.get("name"), "name"), crossing)
        arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
        prompt.turns.append(Turn("assistant", given.tool_call(crossing, item.get("call_id"), name, arguments, None)))
    elif kind in ("function_call_output", "custom_tool_call_output"):
        result = ToolResult(given.result_id(item.get("call_id"), "call_id"), _read_content(item.get("output")))
        prompt.turns.append(Turn("user", [result]))
    elif kind == "reasoning":
        prompt.turns.append(Turn("assistant", list(crossing.unseal(as_text(item.get("encrypted_content"))))))
    elif kind == "additional_tools":
        prompt.tools += _read_tools(item.get("tools"), "", crossing)
    elif kind == "item_reference":
        raise Unsupported(
            "input",
            "refers to an item that the target does not keep. Send whole items. In the Vercel AI SDK, set "
            "`providerOptions: { openai: { store: false } }`, or use `openai.chat(…)`.",
        )
    else:
        raise given.unknown_kind("input", kind)


def _read_content(content: Any) -> list[Text | Media]:
    if type(content) is str:
        return [Text(content)]
    parts = []
    for part in given.objects(content, "content"):
        parts.append(_read_part(part))
        parts[-1].cache = given.cache_mark(part)
    return parts


def _read_part(part: Document) -> Text | Media:
    kind, name = part.get("type"), as_text(part.get("filename"))
    if kind in ("input_text", "output_text", "text", "refusal"):
        return Text(given.text(part.get("refusal" if kind == "refusal" else "text"), "text"))
    if kind == "input_image":
        return media.image(as_text(part.get("image_url")), as_text(part.get("detail")), "input_image")
    if kind == "input_file" and (url := as_text(part.get("file_url"))):
        return media.from_url(url, media.PDF, "input_file", name)
    if kind == "input_file":
        return media.from_file(as_text(part.get("file_data")), name, "input_file")
    raise given.unknown_kind("input", kind)
