"""Providers' replies, small but true to their formats. Unless told otherwise they report 100 tokens in and 20 out."""

import json

from tests.support.provider import Says

HELLO = [{"role": "user", "content": "Hello"}]
END = b"data: [DONE]\n\n"
_CHAT = {"id": "chatcmpl-1", "created": 1, "model": "upstream-2026"}


def says_json(body, status=200, headers=None, **more):
    return Says([json.dumps(body).encode()], status, {"content-type": "application/json", **(headers or {})}, **more)


def says_error(status, code="server_error", message="It broke.", **more):
    return says_json({"error": {"message": message, "type": code, "code": code, "param": None}}, status, **more)


def sse(body, name=None):
    return (f"event: {name}\n" if name else "").encode() + f"data: {json.dumps(body)}\n\n".encode()


def typed(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def chat_usage(prompt=100, completion=20, **details):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion, **details}


def chat_body(text="Hi there", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {**_CHAT, "object": "chat.completion", "choices": [choice], "usage": chat_usage(), **fields}


def chat_chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({**_CHAT, "object": "chat.completion.chunk", "choices": [choice]})


def chat_events(*steps):
    """Text becomes a chunk of content; any other step stays as it is."""
    middle = [chat_chunk(content=step) if isinstance(step, str) else step for step in steps]
    usage = sse({**_CHAT, "object": "chat.completion.chunk", "choices": [], "usage": chat_usage()})
    return [chat_chunk(role="assistant", content=""), *middle, chat_chunk("stop"), usage, END]


def message_body(text="Hi there"):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "upstream-2026",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 100, "output_tokens": 20},
    }


def message_events(*steps, input_tokens=100):
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    return [
        typed("message_start", message={**message_body(), "content": [], "stop_reason": None, "usage": usage}),
        typed("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(
            typed("content_block_delta", index=0, delta={"type": "text_delta", "text": step})
            if isinstance(step, str)
            else step
            for step in steps
        ),
        typed("content_block_stop", index=0),
        typed("message_delta", delta={"stop_reason": "end_turn", "stop_sequence": None}, usage={"output_tokens": 20}),
        typed("message_stop"),
    ]


def response_body(text="Hi there", response_id="resp_1"):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {
        "id": response_id,
        "object": "response",
        "created_at": 1,
        "model": "upstream-2026",
        "status": "completed",
        "output": [{"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}],
        "usage": {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120},
    }


def response_events(*steps, response_id="resp_1"):
    whole = response_body("".join(step for step in steps if isinstance(step, str)), response_id)
    [item] = whole["output"]
    [part] = item["content"]
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    return [
        typed("response.created", response={**whole, "status": "in_progress", "output": [], "usage": None}),
        typed("response.output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}),
        typed("response.content_part.added", **place, part={**part, "text": ""}),
        *(
            typed("response.output_text.delta", **place, delta=step, logprobs=[]) if isinstance(step, str) else step
            for step in steps
        ),
        typed("response.output_text.done", **place, text=part["text"], logprobs=[]),
        typed("response.content_part.done", **place, part=part),
        typed("response.output_item.done", output_index=0, item=item),
        typed("response.completed", response=whole),
    ]


def fitting_reply(heard):
    """A sound answer to whatever was asked."""
    path = heard.path.partition("?")[0]
    if path.endswith("/embeddings"):
        vector = {"object": "embedding", "index": 0, "embedding": [0.5, -0.25]}
        return says_json({"object": "list", "data": [vector], "usage": {"prompt_tokens": 100, "total_tokens": 100}})
    if path.endswith(("/count_tokens", "/input_tokens")):
        return says_json({"input_tokens": 42})
    whole, events = (
        (message_body, message_events)
        if path.endswith("/messages")
        else (response_body, response_events)
        if "/responses" in path
        else (chat_body, chat_events)
    )
    return Says(events("Hi ", "there")) if heard.raw and heard.json.get("stream") else says_json(whole())
