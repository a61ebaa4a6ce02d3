"""Providers' replies and streams in each format, and a stand-in for the loop that relays them."""

import json
from dataclasses import dataclass
from functools import partial

from hypothesis import settings

from gateway.model.usage import Usage
from gateway.wire.body import Body
from gateway.wire.filters.stops import StopFilter
from gateway.wire.registry import ENDPOINTS
from gateway.wire.reply import ReplyInfo
from gateway.wire.stream import StreamRelay

seeded = settings(derandomize=True, deadline=None, max_examples=60)
STREAMED = ("chat", "messages", "responses")
HI = [{"role": "user", "content": "hi"}]
ESTIMATE = Usage(input_tokens=11, output_tokens=7)
DONE = "[DONE]"


def request(api, **fields):
    body = {"model": "m", **({"messages": HI} if api not in ("responses", "embeddings") else {"input": "hi"})}
    return ENDPOINTS[api].read_request(Body(json.dumps(body | fields).encode()))


def chunk(delta=None, finish=None, index=0, **more):
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    choice = {"index": index, "delta": delta, "finish_reason": finish, **more}
    return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m-1", "choices": [choice]}


def usage_chunk(**usage):
    usage = usage or {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return chunk() | {"choices": [], "usage": usage}


def chat_events(*blocks):
    pieces = [chunk(piece) for block in blocks for piece in block]
    return [chunk({"role": "assistant", "content": ""}), *pieces, chunk(finish="length"), usage_chunk(), DONE]


def message(content=(), **usage):
    usage = usage or {"input_tokens": 100, "output_tokens": 1}
    return {"id": "c1", "type": "message", "role": "assistant", "model": "m-1", "content": [*content], "usage": usage}


def block_events(index, block, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block_events(index, pieces):
    return block_events(index, {"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in pieces))


def messages_events(*blocks):
    return [
        {"type": "message_start", "message": message()},
        *(event for index, pieces in enumerate(blocks) for event in text_block_events(index, pieces)),
        {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]


def text_part(text):
    return {"type": "output_text", "text": text, "annotations": []}


def text_item(index, *texts):
    content = [text_part(text) for text in texts]
    return {"id": f"msg{index}", "type": "message", "role": "assistant", "status": "completed", "content": content}


def response(output=(), **more):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    fixed = {"id": "c1", "object": "response", "created_at": 1, "model": "m-1", "status": "completed", "usage": usage}
    return fixed | {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "output": [*output], **more}


def text_item_events(index, pieces):
    place, text = {"item_id": f"msg{index}", "output_index": index, "content_index": 0}, "".join(pieces)
    return [
        {"type": "response.output_item.added", "output_index": index, "item": text_item(index)},
        {"type": "response.content_part.added", **place, "part": text_part("")},
        *({"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []} for piece in pieces),
        {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": text_part(text)},
        {"type": "response.output_item.done", "output_index": index, "item": text_item(index, text)},
    ]


def responses_events(*blocks):
    output = [text_item(index, "".join(pieces)) for index, pieces in enumerate(blocks)]
    events = [
        {"type": "response.created", "response": response(status="in_progress", usage=None)},
        *(event for index, pieces in enumerate(blocks) for event in text_item_events(index, pieces)),
        {"type": "response.completed", "response": response(output)},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


EVENTS = {"chat": chat_events, "messages": messages_events, "responses": responses_events}


def whole(api, *texts):
    if api == "messages":
        return message({"type": "text", "text": text} for text in texts) | {"stop_reason": "max_tokens"}
    if api == "responses":
        return response(text_item(index, text) for index, text in enumerate(texts))
    choice = {"index": 0, "message": {"role": "assistant", "content": "".join(texts)}, "finish_reason": "length"}
    return usage_chunk() | {"object": "chat.completion", "choices": [choice]}


def framed(event, *, end="\n", space=" ", extra=(), indent=None, escape=True):
    if isinstance(event, bytes):
        return event
    name = event.get("type") if isinstance(event, dict) else None
    data = event if event == DONE else json.dumps(event, indent=indent, ensure_ascii=escape)
    lines = [f"event:{space}{name}"] if isinstance(name, str) and name.isprintable() else []
    lines += [*extra, *(f"data:{space}{line}" for line in data.split("\n"))]
    return (end.join(lines) + end + end).encode()


@dataclass
class Relayed:
    raw: bytes
    relay: StreamRelay
    reply_info: ReplyInfo

    @property
    def events(self):
        lines = [line[6:] for line in self.raw.split(b"\n") if line.startswith(b"data: ")]
        return [DONE if line == b"[DONE]" else json.loads(line) for line in lines]

    @property
    def choices(self):
        return [choice for event in self.events if event != DONE for choice in event["choices"]]


def relay(api, pieces, stops=(), **fields):
    """Each piece is an event or raw bytes, and arrives by itself."""
    reply_info, raw = ReplyInfo(), b""
    stream = ENDPOINTS[api].relay(
        request(api, stream=True, **fields), reply_info, partial(StopFilter, stops) if stops else None
    )
    for piece in pieces:
        raw += stream.feed(framed(piece))
        if stream.over:
            break
    else:
        raw += stream.feed_end()
    if not stream.failure:
        raw += stream.ending(ESTIMATE)
    return Relayed(raw, stream, reply_info)


def read(api, reply, stops=()):
    reply_info, raw = ReplyInfo(), reply if isinstance(reply, bytes) else json.dumps(reply).encode()
    return json.loads(
        ENDPOINTS[api].read_reply(raw, reply_info, partial(StopFilter, stops) if stops else None)
    ), reply_info
