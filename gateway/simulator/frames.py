"""The pieces in which a reply goes out."""

from typing import Any, NamedTuple

import orjson


class Frame(NamedTuple):
    data: bytes
    tokens: int = 0  # the output tokens it carries, which decide when it is due


def data_event(payload: dict[str, Any], tokens: int = 0) -> Frame:
    return Frame(b"data: %b\n\n" % orjson.dumps(payload), tokens)


def named_event(payload: dict[str, Any], tokens: int = 0) -> Frame:
    return Frame(b"event: %b\ndata: %b\n\n" % (payload["type"].encode(), orjson.dumps(payload)), tokens)
