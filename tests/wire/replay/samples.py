"""For each format, one rich answer as a whole reply and as the provider would stream it."""

from tests.support.replies import END, chat_body, chat_usage, message_body, response_body, sse, typed

USAGE = chat_usage(prompt_tokens_details={"cached_tokens": 60}, completion_tokens_details={"reasoning_tokens": 5})
THOUGHT = {"type": "reasoning.text", "index": 0, "text": "Think twice.", "signature": "c2ln"}
TOKEN = {"token": "Checking.", "logprob": -0.5, "bytes": None, "top_logprobs": []}


def _call(number, arguments):
    return {"id": f"call_{number}", "type": "function", "function": {"name": "look", "arguments": arguments}}


def _chunk(finish=None, logprobs=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": logprobs}
    return sse(chat_body(object="chat.completion.chunk", choices=[choice], usage=None, system_fingerprint="fp"))


CHAT = chat_body(usage=USAGE, system_fingerprint="fp")
CHAT["choices"] = [
    {
        "index": 0,
        "message": {
            "role": "assistant",
            "content": "Checking.",
            "reasoning": "Think twice.",
            "reasoning_details": [THOUGHT],
            "tool_calls": [_call(1, '{"k": 1}'), {**_call(2, "{}"), "extra_content": {"signature": "Z28="}}],
        },
        "logprobs": {"content": [TOKEN], "refusal": None},
        "finish_reason": "tool_calls",
    }
]
CHAT_EVENTS = [
    _chunk(role="assistant", content=""),
    _chunk(reasoning="Think ", reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "Think "}]),
    _chunk(reasoning="twice.", reasoning_details=[{**THOUGHT, "text": "twice."}]),
    _chunk(content="Check"),
    _chunk(content="ing.", logprobs={"content": [TOKEN], "refusal": None}),
    _chunk(tool_calls=[{"index": 0, **_call(1, '{"k"')}]),
    _chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
    _chunk(tool_calls=[{"index": 1, **_call(2, "{}"), "extra_content": {"signature": "Z28="}}]),
    _chunk("tool_calls"),
    sse(chat_body(object="chat.completion.chunk", choices=[], usage=USAGE, system_fingerprint="fp")),
    END,
]

CITATION = {
    "type": "char_location",
    "cited_text": "x",
    "document_index": 0,
    "document_title": None,
    "start_char_index": 0,
    "end_char_index": 1,
}
MESSAGE = message_body() | {
    "content": [
        {"type": "thinking", "thinking": "Think twice.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
        {"type": "text", "text": "Checking.", "citations": [CITATION]},
        {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"k": 2**70 + 1, "a": 1}},
        {"type": "tool_use", "id": "toolu_2", "name": "look", "input": {}},
    ],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 20},
}


def _block(index, start, *deltas):
    yield typed("content_block_start", index=index, content_block=start)
    for kind, field, value in deltas:
        yield typed("content_block_delta", index=index, delta={"type": f"{kind}_delta", field: value})
    yield typed("content_block_stop", index=index)


_OPENING = {"content": [], "stop_reason": None, "usage": MESSAGE["usage"] | {"output_tokens": 1}}
MESSAGE_EVENTS = [
    typed("message_start", message=MESSAGE | _OPENING),
    typed("ping"),
    *_block(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        ("thinking", "thinking", "Think "),
        ("thinking", "thinking", "twice."),
        ("signature", "signature", "c2ln"),
    ),
    *_block(1, MESSAGE["content"][1]),
    *_block(2, {"type": "text", "text": ""}, ("citations", "citation", CITATION), ("text", "text", "Checking.")),
    *_block(
        3,
        MESSAGE["content"][3] | {"input": {}},
        ("input_json", "partial_json", f'{{"k": {2**70 + 1}'),
        ("input_json", "partial_json", ', "a": 1}'),
    ),
    *_block(4, MESSAGE["content"][4], ("input_json", "partial_json", "")),
    typed("message_delta", delta={"stop_reason": "tool_use"}, usage={"input_tokens": None, "output_tokens": 20}),
    typed("message_stop"),
]

RESPONSE = response_body("Checking.") | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
RESPONSE["usage"] |= {
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 5},
}
RESPONSE["output"] = [
    {"id": "rs_1", "type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "e"},
    *RESPONSE["output"],
    *(
        {"id": f"fc_{n}", "type": "function_call", "call_id": f"call_{n}", "name": "look", "arguments": '{"k": 1}'}
        for n in (1, 2)
    ),
]
RESPONSE_EVENTS = [
    typed("response.created", sequence_number=0, response=RESPONSE | {"status": "in_progress", "output": []}),
    *(
        typed(f"response.output_item.{step}", sequence_number=1 + 2 * index + later, output_index=index, item=item)
        for index, item in enumerate(RESPONSE["output"])
        for later, step in enumerate(("added", "done"))
    ),
    typed("response.completed", sequence_number=9, response=RESPONSE),
]


def gemini_body(*parts, finish=None, **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}, **({"finishReason": finish} if finish else {})}
    return {"candidates": [candidate], "modelVersion": "upstream-2026", **fields}


_CALLS = [{"functionCall": {"name": "look", "args": {"k": 1}}, "thoughtSignature": "Z28="}, {"functionCall": {}}]
_COUNTS = {"promptTokenCount": 100, "candidatesTokenCount": 15, "thoughtsTokenCount": 5}
GEMINI = gemini_body(
    {"text": "Think twice.", "thought": True},
    {"text": "Checking.", "thoughtSignature": "c2ln"},
    {"text": "More."},
    *_CALLS,
    finish="STOP",
    usageMetadata=_COUNTS,
)
GEMINI_EVENTS = [
    sse(gemini_body({"text": "Think ", "thought": True}, usageMetadata={"promptTokenCount": 169})),
    sse(gemini_body({"text": "twice.", "thought": True}, {"text": "Check"})),
    sse(gemini_body({"text": "ing."}, {"text": "", "thoughtSignature": "c2ln"}, {"text": "More."})),
    sse(gemini_body(*_CALLS, {"text": ""}, finish="STOP", usageMetadata=_COUNTS)),
]

SAMPLES = {
    "chat": (CHAT, CHAT_EVENTS),
    "messages": (MESSAGE, MESSAGE_EVENTS),
    "responses": (RESPONSE, RESPONSE_EVENTS),
    "gemini": (GEMINI, GEMINI_EVENTS),
}
