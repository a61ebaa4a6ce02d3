"""Finds what a model will read in a request, and what it wrote in a reply, in any format."""

from typing import Any

from gateway.rules.estimate import InputSize, input_size, text_tokens
from gateway.wire.body import Body
from gateway.wire.documents import dump

_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "prediction", "prompt")
_SCHEMA_FIELDS = ("tools", "functions", "response_format", "text", "output_config")

_ATTACHMENTS = frozenset(
    {"image", "image_url", "input_image", "input_audio", "audio_url", "video_url", "file", "input_file", "document"}
    | {"document_url", "computer_screenshot", "image_generation_call", "base64"}
)
# Labels and encoded data, which a model does not read as text.
_NOT_TEXT = frozenset(
    {"role", "type", "id", "cache_control", "signature", "encrypted_content", "encrypted_index", "logprobs", "audio"}
)


def measure_input(body: Body) -> InputSize:
    fields = body.fields
    prompt = [fields[name] for name in _PROMPT_FIELDS if name in fields]
    texts, attachments, token_ids = _collect(prompt)
    texts += [dump(schema).decode() for name in _SCHEMA_FIELDS if (schema := fields.get(name))]
    turns = fields.get("messages") or fields.get("input")
    return input_size(
        "".join(texts),
        messages=len(turns) if type(turns) is list and turns and type(turns[0]) is dict else 0,
        attachments=attachments,
        token_ids=token_ids,
        has_tools=bool(fields.get("tools") or fields.get("functions") or fields.get("response_format")),
    )


def measure_output(value: Any) -> float:
    return text_tokens("".join(_collect([value])[0]))


def _collect(pending: list[Any]) -> tuple[list[str], int, int]:
    texts: list[str] = []
    attachments = numbers = 0
    while pending:
        value = pending.pop()
        if type(value) is str:
            texts.append(value)
        elif type(value) is dict:
            kind = value.get("type")
            if type(kind) is str and kind in _ATTACHMENTS and not _is_plain_text(value.get("source")):
                attachments += 1
            elif type(value.get("input")) is dict:  # a tool's arguments are read as JSON, whatever their keys
                texts.append(dump(value).decode())
            else:
                pending += [item for name, item in value.items() if name not in _NOT_TEXT]
        elif type(value) is list:
            if value and type(value[0]) is int and type(value[-1]) is int:
                numbers += len(value)
            else:
                pending += value
    return texts, attachments, numbers


def _is_plain_text(source: Any) -> bool:
    return type(source) is dict and source.get("type") in ("text", "content")
