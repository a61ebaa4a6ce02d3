from typing import Any

from gateway.model.prompt import JsonOutput, Media, Part, Prompt, Reasoning, Text, Tool, ToolResult, Turn
from gateway.wire.documents import Document, as_count, as_object, as_text
from gateway.wire.translate import given, media, schemas
from gateway.wire.translate.crossing import Crossing, Unsupported

FIELD_NAMES = {
    "response_format": "output_config.format",
    "reasoning_effort": "thinking",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
}

_SAMPLING = {name: name for name in ("temperature", "top_p", "top_k")}
_CARRIED = frozenset(
    {"model", "messages", "system", "stream", "max_tokens", "stop_sequences", "tools", "tool_choice", "gateway"}
    | {"thinking", "output_config", "output_format", "cache_control", *_SAMPLING}
)
_HARMLESS = frozenset(
    {"metadata", "service_tier", "speed", "context_management", "diagnostics", "user_profile_id", "betas"}
)
_HARMLESS_IN_TOOLS = ("defer_loading", "eager_input_streaming", "input_examples", "allowed_callers")


def read_prompt(fields: Document, crossing: Crossing) -> Prompt:
    given.check_fields(fields, crossing, _CARRIED, _HARMLESS)
    prompt = Prompt(sampling=given.sampling(fields, _SAMPLING), cache=given.cache_mark(fields))
    given.add_instruction(prompt, _read_content(fields.get("system"), crossing), crossing)
    for message in given.objects(fields.get("messages"), "messages"):
        role, content = message.get("role"), message.get("content")
        if role == "system":
            given.add_instruction(prompt, _read_content(content, crossing), crossing)
        elif role in ("user", "assistant"):
            prompt.turns.append(
                Turn(role, [part for it in _blocks(content) for part in _read_block(it, role, crossing)])
            )
            prompt.continues_last_turn = role == "assistant" and bool(content)
        else:
            raise given.unknown_kind("messages", role)
    prompt.tools = [_read_tool(tool, crossing) for tool in given.objects(fields.get("tools"), "tools")]
    _read_tool_choice(given.an_object(fields.get("tool_choice"), "tool_choice"), prompt)
    config = given.an_object(fields.get("output_config"), "output_config")
    given.check_fields(config, crossing, ("format", "effort"), ("task_budget",), "output_config.")
    if output := given.an_object(config.get("format") or fields.get("output_format"), "output_config.format"):
        prompt.json_output = JsonOutput(given.an_object(output.get("schema"), "schema") or None)
    thinking = given.an_object(fields.get("thinking"), "thinking")
    effort = (
        "none" if thinking.get("type") == "disabled" else given.effort(config.get("effort"), "output_config.effort")
    )
    if thinking or effort:
        shown = bool(thinking) and effort != "none" and thinking.get("display") != "omitted"
        prompt.reasoning = Reasoning(effort, as_count(thinking.get("budget_tokens")) or None, shown)
    return prompt


def _read_tool(tool: Document, crossing: Crossing) -> Tool:
    if tool.get("type") not in (None, "custom"):
        raise given.unknown_kind("tools", tool.get("type"))
    for name in _HARMLESS_IN_TOOLS:
        if tool.get(name):
            crossing.drop(f"tools.{name}")
    return Tool(
        given.text(tool.get("name"), "name"),
        given.text(tool.get("description"), "description"),
        schemas.of_tool(given.an_object(tool.get("input_schema"), "input_schema")),
        tool.get("strict") is True,
        given.cache_mark(tool),
    )


def _read_tool_choice(choice: Document, prompt: Prompt) -> None:
    prompt.parallel_calls = not choice.get("disable_parallel_tool_use")
    kind = choice.get("type", "auto")
    if kind in ("any", "tool"):
        prompt.tool_choice, prompt.required_tool = "required", given.text(choice.get("name"), "name") or None
    elif kind in ("auto", "none"):
        prompt.tool_choice = kind
    else:
        raise given.unknown_kind("tool_choice", kind)


def _blocks(content: Any) -> list[Document]:
    return [{"type": "text", "text": content}] if type(content) is str else given.objects(content, "content")


def _read_block(block: Document, role: str, crossing: Crossing) -> list[Part]:
    kind, mark = block.get("type"), given.cache_mark(block)
    if role == "assistant" and kind in ("thinking", "redacted_thinking"):
        return list(crossing.unseal(as_text(block.get("signature"))))
    if role == "assistant" and kind == "tool_use":
        return given.tool_call(crossing, block.get("id"), block.get("name"), block.get("input"), mark)
    if role == "user" and kind == "tool_result":
        call_id, content = given.result_id(block.get("tool_use_id"), "tool_use_id"), block.get("content")
        return [ToolResult(call_id, _read_content(content, crossing), bool(block.get("is_error")), cache=mark)]
    return list(_read_content([block], crossing))


def _read_content(content: Any, crossing: Crossing) -> list[Text | Media]:
    parts: list[Text | Media] = []
    for block in _blocks(content):
        kind = block.get("type")
        if kind == "text":
            parts.append(Text(given.text(block.get("text"), "text")))
        elif kind in ("image", "document"):
            parts += _read_attachment(block, crossing)
        elif kind == "tool_reference":  # the target is given every tool from the start
            parts.append(Text(f"The tool {as_text(block.get('tool_name'))} is available."))
        else:
            raise given.unknown_kind("messages", kind)
        if parts:
            parts[-1].cache = given.cache_mark(block) or parts[-1].cache
    return parts


def _read_attachment(block: Document, crossing: Crossing) -> list[Text | Media]:
    if as_object(block.get("citations")).get("enabled"):
        raise Unsupported("citations", given.NO_COUNTERPART)
    source, title = as_object(block.get("source")), as_text(block.get("title"))
    context: list[Text | Media] = [Text(as_text(block.get("context")))]
    match source.get("type"):
        case "text":
            return [*context, media.titled(title, given.text(source.get("data"), "source.data"))]
        case "content":
            return [*context, Text(title), *_read_content(source.get("content"), crossing)]
        case "url":
            usual = "image/jpeg" if block["type"] == "image" else media.PDF
            return [*context, media.from_url(as_text(source.get("url")), usual, "source.url", title)]
    return [*context, media.from_data(as_text(source.get("media_type")), as_text(source.get("data")), "source", title)]
