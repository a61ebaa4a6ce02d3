"""The vendors' own types judge what is sent to a provider, and read what is sent to a caller."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import anthropic.types
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from google.genai import types as google
from openai.types.chat import ChatCompletion, completion_create_params
from openai.types.responses import Response, response_create_params
from pydantic import TypeAdapter

from tests.wire import sdks

_PARAMS = {
    "chat": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "messages": anthropic.types.message_create_params.MessageCreateParams,
}
# What routers and compatible servers add to OpenAI's chat format, and want back.
_CHAT_EXTENSIONS = ("reasoning_content", "reasoning_details")


class _GeminiRequest(google._common.BaseModel):
    contents: list[google.Content]
    system_instruction: google.Content | None = None
    tools: list[google.Tool] | None = None
    tool_config: google.ToolConfig | None = None
    generation_config: google.GenerationConfig | None = None


@cache
def _adapter(provider):
    return TypeAdapter(_PARAMS[provider])


@cache
def _converse_shape():
    service = ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2"))
    return service.operation_model("Converse").input_shape


def _validated(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: _validated(item) for name, item in value.items()}
    return [_validated(item) for item in value] if isinstance(value, list | Iterator) else value


def check_request(provider, body):
    if provider == "converse":
        validate_parameters({"modelId": "up", **body}, _converse_shape())
    elif provider.endswith("gemini"):
        _GeminiRequest.model_validate_json(json.dumps(body))
    else:
        if provider == "vertex_messages":
            assert "model" not in body and body["anthropic_version"] == "vertex-2023-10-16"
            body = {"model": "up"} | {name: value for name, value in body.items() if name != "anthropic_version"}
        if provider == "chat":
            standard = [{name: it[name] for name in it if name not in _CHAT_EXTENSIONS} for it in body["messages"]]
            body = body | {"messages": standard}
        # Unknown fields are left out of the result, so they show as a difference.
        assert _validated(_adapter(provider.removeprefix("vertex_")).validate_python(body)) == body


@dataclass
class Heard:
    text: str
    calls: list  # (id, name, arguments)
    finish: str
    usage: tuple  # whole input, cached, whole output
    thought: str
    history: list = field(default_factory=list)  # what a client that keeps only standard fields sends back


def hear(caller, raw, stream):
    return {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}[caller](raw, stream)


def sse_data(raw):
    return [json.loads(data) for data in re.findall(rb"^data: (\{.*)$", raw, re.MULTILINE)]


def _chat(raw, stream):
    reply = sdks.assemble("chat", raw)[1] if stream else ChatCompletion.model_validate_json(raw)
    message, usage = reply.choices[0].message, reply.usage
    made = message.tool_calls or []
    turn = {"role": "assistant", "content": message.content}
    if made:
        functions = [{"name": it.function.name, "arguments": it.function.arguments} for it in made]
        turn["tool_calls"] = [
            {"id": it.id, "type": "function", "function": f} for it, f in zip(made, functions, strict=True)
        ]
    cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    return Heard(
        message.content or "",
        [(it.id, it.function.name, json.loads(it.function.arguments)) for it in made],
        reply.choices[0].finish_reason,
        (usage.prompt_tokens, cached or 0, usage.completion_tokens),
        getattr(message, "reasoning_content", ""),
        [turn],
    )


def _responses(raw, stream):
    if stream:
        events = sse_data(raw)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        raw, streamed = json.dumps(events[-1]["response"]), sdks.responses_text(raw)
    reply = Response.model_validate_json(raw)
    assert not stream or streamed == reply.output_text
    usage = reply.usage
    return Heard(
        reply.output_text,
        [(it.call_id, it.name, json.loads(it.arguments)) for it in reply.output if it.type == "function_call"],
        reply.status,
        (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
        "".join(part.text for it in reply.output if it.type == "reasoning" for part in it.summary),
        [item.model_dump(exclude_none=True) for item in reply.output],
    )


def _messages(raw, stream):
    reply = sdks.assemble("messages", raw)[1] if stream else anthropic.types.Message.model_validate_json(raw)
    usage, cached = reply.usage, reply.usage.cache_read_input_tokens or 0
    return Heard(
        "".join(it.text for it in reply.content if it.type == "text"),
        [(it.id, it.name, it.input) for it in reply.content if it.type == "tool_use"],
        reply.stop_reason,
        (usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0), cached, usage.output_tokens),
        "".join(it.thinking for it in reply.content if it.type == "thinking"),
        [{"role": "assistant", "content": [block.model_dump(exclude_none=True) for block in reply.content]}],
    )


def _gemini(raw, stream):
    documents = [json.loads(raw)] if not stream else json.loads(raw) if raw.startswith(b"[") else sse_data(raw)
    chunks = [google.GenerateContentResponse.model_validate_json(json.dumps(it)) for it in documents]
    parts = [part for it in chunks for part in it.candidates[0].content.parts]
    calls, usage = [part.function_call for part in parts if part.function_call], chunks[-1].usage_metadata
    output = usage.candidates_token_count + (usage.thoughts_token_count or 0)
    return Heard(
        "".join(part.text or "" for part in parts if not part.thought),
        [(call.id, call.name, call.args) for call in calls],
        chunks[-1].candidates[0].finish_reason.value,
        (usage.prompt_token_count, usage.cached_content_token_count or 0, output),
        "".join(part.text for part in parts if part.thought),
        [it.candidates[0].content.model_dump(mode="json", exclude_none=True) for it in chunks],  # in snake case
    )
