"""Finds what a model will read in a request, and what it wrote in a reply, in any format.

Whatever is not known to be a label, a setting or encoded data counts as text, since some server may put it in the
prompt. Labels and encoded data count only towards the bound, and small settings not at all.
"""

import re
from typing import Any

from msgspec.structs import replace

from gateway.rules.estimate import InputSize, text_size, text_tokens, total_size
from gateway.wire.body import Body
from gateway.wire.gemini.spelling import SCHEMA_FIELDS, snake_case
from gateway.wire.json import Document, Fields, as_object, as_objects, as_text, dump
from gateway.wire.scan.attachments import (
    GEMINI_FILE_FIELDS,
    PART_MEDIA,
    Attachment,
    frames_per_second,
    measure_attachments,
    split_part,
)
from gateway.wire.scan.references import find_references, provider_context_field
from gateway.wire.translate.signatures import WRAPPED_PREFIX


def _spellings(*names: str) -> frozenset[str]:
    return frozenset({*names, *map(snake_case, names)})


# The fields at the top of a request.
_TURN_FIELDS = ("messages", "input", "contents")
_PROMPT_FIELDS = _spellings(*_TURN_FIELDS, "system", "instructions", "prediction", "prompt", "systemInstruction")
_SECTIONS = _spellings("generationConfig", "generateContentRequest")
_TOOL_FIELDS = _spellings("tools", "functions", "response_format", *SCHEMA_FIELDS)
_SETTINGS = _spellings(
    *("model", "stream", "stream_options", "n", "max_tokens", "max_completion_tokens", "maxOutputTokens", "seed"),
    *("temperature", "topP", "topK", "frequencyPenalty", "presencePenalty", "candidateCount", "stop", "stopSequences"),
    *("logit_bias", "logprobs", "top_logprobs", "tool_choice", "toolConfig", "parallel_tool_calls", "max_tool_calls"),
    *("thinking", "thinkingConfig", "reasoning", "reasoning_effort", "verbosity", "include", "truncation", "store"),
    *("user", "metadata", "client_metadata", "labels", "safety_identifier", "safetySettings", "serviceTier", "speed"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_control", "context_management"),
    *("modalities", "responseModalities", "responseMimeType", "audio", "speechConfig", "encoding_format", "dimensions"),
    *("previous_response_id", "background", "provider", "models", "fallbacks"),
)
_LARGEST_SETTING = 512
# These have the provider read what the body only names. A server-side template can repeat its input at will.
_UNSEEN_INPUT = _spellings("conversation", "cachedContent", "chat_template")
_MAY_NAME_INPUT = ("thread", "extra_body", "google")

# The fields inside a message.
_STRUCTURE = _spellings(
    *("content", "text", "parts", "name", "output", "function", "tool_calls", "thinking", "summary"),
    *("source", "file", "image_url", "input_audio", "audio_url", "video_url", "refusal", "annotations", "citations"),
    *("reasoning", "reasoning_content", "reasoning_details", "audio", "is_error", "thought", "index", "cache_control"),
    *("functionResponse", "extra_content", "google", "images", "thinking_blocks", "provider_specific_fields"),
)
_LABELS = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "detail", "ttl", "format"}
)
_LONGEST_LABEL = 128
# A template that does not expect an object writes it out, with its keys and punctuation.
_MOST_PER_KEY = 3
_ENCODED = _spellings("signature", "thoughtSignature", "encrypted_content", "encrypted_index")
_ENCODED_IN_DATA = ("redacted_thinking", "reasoning.encrypted")
# A tool's arguments and results are read as JSON, whatever their keys.
_JSON_FIELDS = _spellings("input", "arguments", "functionCall", "response")
# The parts of a reply that the model did not write as text.
_NOT_GENERATED = _LABELS | _ENCODED | {"cache_control", "logprobs", "audio"}

# A provider writes the instructions for the tools that it defines, such as Anthropic's `computer_20251124`.
_DEFINED_BY_PROVIDER = re.compile(r"(_20\d{6}|^computer\w*|shell|^apply_patch)$").search
_MOST_PER_DEFINED_TOOL = 2_500
_MOST_PER_TOOLSET = 10_000

# A seal stands where a signature does, but unpacks into text that the provider is sent, at most three times as long.
_SEALS = re.compile(WRAPPED_PREFIX.encode() + rb'(?:[^"\\]++|\\.)*+').findall


def measure_input(body: Body) -> InputSize:
    return InputScan(body).size()


def measure_output(value: Any) -> float:
    """Estimate the tokens that a model wrote in a part of a reply."""
    texts: list[str] = []
    pending = [value]
    for item in pending:  # which grows meanwhile
        if type(item) is str:
            texts.append(item)
        elif type(item) is list:
            pending += item
        elif type(item) is dict and as_text(item.get("type")) not in PART_MEDIA:
            if type(item.get("input")) is dict:
                texts.append(dump(item).decode())
            else:
                pending += [inner for name, inner in item.items() if name not in _NOT_GENERATED]
    return text_tokens("".join(texts))


class InputScan:
    """One pass over a request, which sorts it into text, hidden tokens and attachments. `size` then adds them up."""

    def __init__(self, body: Body) -> None:
        self._texts: list[str] = []
        self._attachments: list[Attachment] = []
        self._messages = self._token_ids = self._hidden = 0
        self._has_tools = False
        self._unseen: str | None = None
        self._scan_fields(body.fields)
        if body.may_hold_wrapped_signatures:
            self._hidden += 3 * sum(map(len, _SEALS(dump(dict(body.fields)))))

    @property
    def opens_files(self) -> bool:
        """Whether `size` has files to unpack, which can take long however small the request is."""
        return any(attachment.must_be_opened for attachment in self._attachments)

    def size(self) -> InputSize:
        size = text_size(
            "".join(self._texts),
            messages=self._messages,
            token_ids=self._token_ids,
            hidden=self._hidden,
            has_tools=self._has_tools,
        )
        if self._unseen:
            size = replace(size, unseen=self._unseen)
        return total_size([size, *measure_attachments(self._attachments)]) if self._attachments else size

    def _scan_fields(self, fields: Fields) -> None:
        for name, value in fields.items():
            if name in _SETTINGS:
                if type(value) in (str, list, dict) and (size := len(dump(value))) > _LARGEST_SETTING:
                    self._hidden += size
            elif name == "gateway":  # No provider is sent it.
                continue
            elif name in _PROMPT_FIELDS:
                self._note_turns(name, value)
                self._scan_content(value, takes_token_ids=name == "input" and not as_objects(value))
            elif name in _SECTIONS and type(value) is dict:
                self._scan_fields(value)
            elif name in _TOOL_FIELDS:
                self._note_tools(value)
            else:
                self._note_unknown(name, value)
                if value and (
                    name in _UNSEEN_INPUT or (name in _MAY_NAME_INPUT and provider_context_field({name: value}))
                ):
                    self._unseen = name

    def _note_turns(self, name: str, value: Any) -> None:
        if name == "prompt" and type(value) is dict:  # a stored prompt
            self._unseen = name
        elif type(value) is list and name in _TURN_FIELDS:
            turns = as_objects(value)
            self._messages += len(turns)
            if name == "input" and _names_stored_item(turns):
                self._unseen = "item_reference"

    def _note_tools(self, tools: Any) -> None:
        if not tools:
            return
        self._has_tools = True
        self._texts.append(dump(tools).decode())
        for tool in as_objects(tools):
            if (kind := as_text(tool.get("type"))) and kind != "function" and _DEFINED_BY_PROVIDER(kind[:64]):
                self._hidden += _MOST_PER_TOOLSET if "toolset" in kind else _MOST_PER_DEFINED_TOOL

    def _note_unknown(self, name: str, value: Any) -> None:
        if (value and type(value) in (str, list, dict)) or len(name) > _LONGEST_LABEL:
            self._texts.append(dump({name: value}).decode())
        else:
            self._hidden += len(dump({name: value}))

    def _scan_content(self, content: Any, *, takes_token_ids: bool) -> None:
        texts, pending = self._texts, [content]
        for value in pending:  # which grows meanwhile
            if type(value) is dict:
                self._scan_object(value, pending)
            elif type(value) is str:
                texts.append(value)
                self._hidden += 1  # Servers put a line break between parts.
            elif type(value) is not list:
                self._hidden += len(str(value))
            elif value and type(value[0]) is int and set(map(type, value)) == {int}:
                self._token_ids += len(value)
                if not takes_token_ids:  # A template would write them out.
                    self._hidden += len(dump(value))
            else:
                self._hidden += len(value)
                pending += value

    def _scan_object(self, part: Document, pending: list[Any]) -> None:
        kind = part.get("type")
        if type(kind) is str and kind in PART_MEDIA and not _is_plain_text(part.get("source")):
            found, part = split_part(kind, PART_MEDIA[kind], part)
            # An image that the model made is sent back as its id alone.
            self._attachments += found or [Attachment(kind, "image", None)] * (kind == "image_generation_call")
        self._hidden += len(part) * _MOST_PER_KEY
        for name, value in part.items():
            if name in _STRUCTURE:
                if type(value) is str:
                    self._texts.append(value)
                else:
                    pending.append(value)
                    if name == "audio" and as_object(value).get("id"):
                        self._unseen = name
            elif type(value) is str and _is_label_or_encoded(name, value, kind):
                self._hidden += len(value)
            elif name in _JSON_FIELDS:
                self._texts.append(value if type(value) is str else dump(value).decode())
            elif name in GEMINI_FILE_FIELDS and type(value) is dict:
                found, rest = split_part(name, "", value)
                self._attachments += [each._replace(frames_per_second=frames_per_second(part)) for each in found]
                pending.append(rest)
            else:
                self._note_unknown(name, value)


def _is_label_or_encoded(name: str, value: str, kind: Any) -> bool:
    """Encrypted reasoning is billed as the text that it stands for, which has fewer tokens than it has letters."""
    if name in _LABELS:
        expected = len(value) <= _LONGEST_LABEL or WRAPPED_PREFIX in value
    else:
        expected = name in _ENCODED or (name == "data" and kind in _ENCODED_IN_DATA)
    return expected and value.isascii() and " " not in value


def _names_stored_item(items: list[Document]) -> bool:
    # Most items are passed over unsearched. An image that the model made has its own bound.
    suspects = [
        item
        for item in items
        if "id" in item and not item.get("content") and item.get("type") != "image_generation_call"
    ]
    return any(found.kind in ("item", "partial_item") for found in find_references({"input": suspects}))


def _is_plain_text(source: Any) -> bool:
    return type(source) is dict and source.get("type") in ("text", "content")
