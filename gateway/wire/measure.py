"""Finds what a model will read in a request, and what it wrote in a reply, in any format."""

import re
from typing import Any

from msgspec.structs import replace

from gateway.rules.estimate import InputSize, input_size, text_tokens
from gateway.wire.body import Body
from gateway.wire.documents import Document, as_object, dump
from gateway.wire.gemini.spelling import SCHEMA_FIELDS, pick, repeated
from gateway.wire.translate.seals import MARK

_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "prediction", "prompt")
_GEMINI_FIELDS = ("contents", "systemInstruction", "system_instruction")
_GEMINI_ATTACHMENTS = ("inlineData", "inline_data", "fileData", "file_data")
_GEMINI_TOOL_PARTS = ("functionCall", "function_call", "functionResponse", "function_response")
_SCHEMA_FIELDS = ("tools", "functions", "response_format", "text", "output_config")

_ATTACHMENTS = frozenset(
    {"image", "image_url", "input_image", "input_audio", "audio_url", "video_url", "file", "input_file", "document"}
    | {"document_url", "computer_screenshot", "image_generation_call", "base64"}
)
# Labels and encoded data, which a model does not read as text.
_NOT_TEXT = frozenset(
    {"role", "type", "id", "cache_control", "signature", "encrypted_content", "encrypted_index", "logprobs", "audio"}
)


# A seal stands where a signature does, but unpacks into text that the provider is sent, at most three times as long.
_SEALS = re.compile(MARK.encode() + rb'(?:[^"\\]++|\\.)*+').findall


def measure_input(body: Body) -> InputSize:
    size = _measure_fields(body.fields)
    sealed = sum(map(len, _SEALS(dump(body.fields)))) if body.may_hold_seals else 0
    return replace(size, most=size.most + 3 * sealed) if sealed else size


def _measure_fields(fields: Document) -> InputSize:
    if "contents" in fields or "generateContentRequest" in fields or "generate_content_request" in fields:
        gemini, other = _measure_gemini(fields), _measure(fields)
        # The format is not known here, and a stray field must not make a large prompt look small.
        return InputSize(
            max(gemini.likely, other.likely),
            max(gemini.most, other.most),
            gemini.has_attachments or other.has_attachments,
        )
    return _measure(fields)


def _measure_gemini(fields: Document) -> InputSize:
    if "contents" not in fields:
        fields = as_object(pick(fields, "generateContentRequest"))
    config = as_object(pick(fields, "generationConfig"))
    schemas = [fields.get("tools"), *(pick(config, name) for name in SCHEMA_FIELDS)]
    texts, attachments = [dump(schema).decode() for schema in schemas if schema], 0
    turns = [turn for name in _GEMINI_FIELDS for turn in repeated(fields.get(name))]
    for part in (part for turn in turns for part in repeated(turn.get("parts"))):
        for name, value in part.items():
            if name in _GEMINI_ATTACHMENTS:
                attachments += 1
            elif name in _GEMINI_TOOL_PARTS:
                attachments += len(repeated(as_object(value).get("parts")))
                texts.append(dump({key: item for key, item in as_object(value).items() if key != "parts"}).decode())
            elif name not in ("thought", "thoughtSignature", "thought_signature"):
                texts.append(value if type(value) is str else dump(value).decode())
    return input_size("".join(texts), messages=len(turns), attachments=attachments, token_ids=0, has_tools=any(schemas))


def _measure(fields: Document) -> InputSize:
    texts, attachments, token_ids = _collect(list(filter(None, map(fields.get, _PROMPT_FIELDS))))
    for schema in filter(None, map(fields.get, _SCHEMA_FIELDS)):
        texts.append(dump(schema).decode())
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
    for value in pending:  # which grows meanwhile
        if type(value) is dict:
            kind = value.get("type")
            if type(kind) is str and kind in _ATTACHMENTS and not _is_plain_text(value.get("source")):
                attachments += 1
            elif type(value.get("input")) is dict:  # a tool's arguments are read as JSON, whatever their keys
                texts.append(dump(value).decode())
            else:
                for name in value:
                    if name not in _NOT_TEXT:
                        (texts if type(item := value[name]) is str else pending).append(item)
        elif type(value) is str:
            texts.append(value)
        elif type(value) is list:
            if value and type(value[0]) is int and set(map(type, value)) == {int}:
                numbers += len(value)
            else:
                pending += value
    return texts, attachments, numbers


def _is_plain_text(source: Any) -> bool:
    return type(source) is dict and source.get("type") in ("text", "content")
