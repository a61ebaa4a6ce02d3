"""The pieces in which a reply goes out."""

from typing import Any, NamedTuple

import orjson


class ReplyFrame(NamedTuple):
    data: bytes
    tokens: int = 0  # the output tokens it carries, which decide when it is due


def data_event(payload: dict[str, Any], tokens: int = 0) -> ReplyFrame:
    return ReplyFrame(b"data: %b\n\n" % orjson.dumps(payload), tokens)


def named_event(payload: dict[str, Any], tokens: int = 0) -> ReplyFrame:
    return ReplyFrame(b"event: %b\ndata: %b\n\n" % (payload["type"].encode(), orjson.dumps(payload)), tokens)
