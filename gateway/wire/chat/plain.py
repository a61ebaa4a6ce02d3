"""Most chunks of a chat stream hold a little text and nothing else. Those are told at a glance."""

from typing import Literal

import msgspec


class _Delta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str
    role: str | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: tuple[_Choice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    service_tier: str | None = None
    usage: None = None
    x_groq: None = None
    error: None = None


_decode = msgspec.json.Decoder(_Chunk).decode


def plain_text(data: bytes, service_tier: str | None) -> str | None:
    """The first choice's text, if the chunk says nothing else that the gateway reads."""
    try:
        chunk = _decode(data)
    except (ValueError, RecursionError):
        return None
    return chunk.choices[0].delta.content if chunk.service_tier in (None, service_tier) else None
