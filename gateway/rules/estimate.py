"""Token counts without a tokenizer: no provider's is available offline, and any would be too slow for every call."""

from math import ceil

import msgspec

# Common tokenizers fit about four characters of English in a token. UTF-8 width is a cheap stand-in for the script:
# this comes to 0.55 tokens a character for Cyrillic and Arabic, and 0.85 for Chinese and Hindi.
_PER_CHARACTER = 0.25
_PER_EXTRA_BYTE = 0.3

# An image, a recording or a document. Its encoded size says little about its tokens.
_PER_ATTACHMENT = 1_600
_MOST_PER_ATTACHMENT = 8_000
# What a chat template adds around a message.
_PER_MESSAGE = 4
_MOST_PER_MESSAGE = 12
# The system prompt that some templates add unasked, with the date and the model's name.
_MOST_FOR_PREAMBLE = 64
# The instructions that a provider adds when a call has tools.
_MOST_FOR_TOOL_USE = 600
# Encoding more at once would keep the event loop waiting for the interpreter's lock.
_STEP = 2**20


def text_tokens(text: str) -> float:
    if text.isascii():
        return len(text) * _PER_CHARACTER
    return len(text) * _PER_CHARACTER + (utf8_size(text) - len(text)) * _PER_EXTRA_BYTE


def utf8_size(text: str) -> int:
    if text.isascii():
        return len(text)
    if len(text) <= _STEP:
        return len(text.encode("utf-8", "surrogatepass"))
    return sum(utf8_size(text[start : start + _STEP]) for start in range(0, len(text), _STEP))


class InputSize(msgspec.Struct, frozen=True, gc=False):
    likely: int
    most: int
    has_attachments: bool = False


def input_size(text: str, *, messages: int, attachments: int, token_ids: int, has_tools: bool) -> InputSize:
    size = utf8_size(text)
    likely = len(text) * _PER_CHARACTER + (size - len(text)) * _PER_EXTRA_BYTE
    likely += messages * _PER_MESSAGE + attachments * _PER_ATTACHMENT + token_ids
    # No token is shorter than a byte.
    most = size + (messages + 1) * _MOST_PER_MESSAGE + attachments * _MOST_PER_ATTACHMENT + token_ids
    return InputSize(
        max(1, ceil(likely)),
        most + bool(messages) * _MOST_FOR_PREAMBLE + has_tools * _MOST_FOR_TOOL_USE,
        attachments > 0,
    )
