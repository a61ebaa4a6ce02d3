import pytest

from gateway.model.errors import CallError
from gateway.wire.errors import read_error
from gateway.wire.reply import UnusableReply
from tests.wire.traffic import DONE, chunk, usage_chunk
from tests.wire.translators import CALLERS, Attempt, Said, gemini_chunk
from tests.wire.vendors import hear, sse_data

NOT_CHAT = CALLERS[1:]


def call(index=None, call_id=None, arguments=""):
    fragment = {"id": call_id, "function": {"name": call_id and "look", "arguments": arguments}}
    return chunk({"tool_calls": [fragment if index is None else fragment | {"index": index}]})


def from_chat(caller, *chunks, finish="tool_calls"):
    return Attempt(caller, "chat", stream=True).receive([*chunks, chunk(finish=finish), usage_chunk(), DONE])


@pytest.mark.parametrize("caller", NOT_CHAT)
def test_interleaved_calls_come_out_one_after_another(caller):
    pieces = call(0, "a", '{"k"'), call(1, "b", '{"k"'), chunk("Hm."), call(0, None, ":1}"), call(1, None, ":2}")
    heard = hear(caller, from_chat(caller, *pieces), True)
    assert (heard.calls, heard.text) == ([("a", "look", {"k": 1}), ("b", "look", {"k": 2})], "Hm.")


@pytest.mark.parametrize("caller", NOT_CHAT)
def test_calls_without_an_index_or_arguments_stay_apart(caller):
    partial_usage = chunk() | {"usage": {"prompt_tokens_details": {}}}
    heard = hear(caller, from_chat(caller, call(None, "a"), partial_usage, call(None, "b"), finish="stop"), True)
    assert (heard.calls, heard.usage) == ([("a", "look", {}), ("b", "look", {})], (100, 0, 20))
    assert heard.finish != "end_turn"


@pytest.mark.parametrize("caller", ["messages", "gemini"])
def test_broken_arguments_are_a_failure_unless_the_answer_ran_out_of_room(caller):
    with pytest.raises(UnusableReply, match="not a JSON object"):
        from_chat(caller, call(0, "a", '{"k'))
    assert b"max_tokens" in from_chat(caller, call(0, "a", '{"k'), finish="length").lower()


def test_geminis_calls_get_indexes_and_ids_that_differ_from_turn_to_turn():
    said = Said(calls=[{"k": 1}, {"k": 2}])
    chunks = [it for _ in range(2) for it in sse_data(Attempt("chat", "gemini", stream=True).receive(said))]
    starts = [it for c in chunks for d in c["choices"] for it in d["delta"].get("tool_calls", []) if "id" in it]
    assert [it["index"] for it in starts] == [0, 1, 0, 1] and len({it["id"] for it in starts}) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_malformed_call_is_no_clean_stop_and_is_still_metered(stream):
    attempt, reply = Attempt("chat", "gemini", stream=stream), gemini_chunk([], "MALFORMED_FUNCTION_CALL")
    with pytest.raises(UnusableReply, match="MALFORMED_FUNCTION_CALL"):
        attempt.receive([reply] if stream else reply)
    assert attempt.reply_info.usage.output_tokens == 20


@pytest.mark.parametrize(("caller", "finish"), [("chat", "content_filter"), ("messages", "refusal")])
def test_a_blocked_prompt_is_reported_as_filtered(caller, finish):
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}}
    assert hear(caller, Attempt(caller, "gemini", stream=True).receive([blocked]), True).finish == finish


def test_a_responses_stream_has_its_whole_lifecycle():
    kinds = [
        event["type"].removeprefix("response.") for event in sse_data(from_chat("responses", chunk("a"), finish="stop"))
    ]
    assert kinds == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


def test_a_chat_caller_gets_usage_only_if_it_asked():
    raw = Attempt("chat", "messages", {"stream_options": None}, stream=True).receive(Said(["a"]))
    assert b"usage" not in raw and raw.endswith(b"data: [DONE]\n\n")


def test_a_signature_alone_does_not_displace_the_text_for_a_caller_that_asked_for_no_thinking():
    heard = hear("messages", Attempt("messages", "gemini").receive(Said(["Hello"], thought="")), False)
    assert heard.history[0]["content"] == [{"type": "text", "text": "Hello"}]


def test_a_reply_without_usage_shows_an_estimate_and_is_not_taken_as_reported():
    attempt = Attempt("messages", "chat")
    reply = attempt.receive(Said(["x" * 40]).whole("chat") | {"usage": None})
    assert hear("messages", reply, False).usage == (11, 0, 7)
    assert attempt.reply_info.usage is None


OVERFLOWS = {
    "chat": {"error": {"code": "context_length_exceeded", "message": "too many tokens"}},
    "messages": {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long: 9"}},
    "gemini": {"error": {"code": 400, "message": "The input token count (9) exceeds 8.", "status": "INVALID_ARGUMENT"}},
    "converse": {"message": "Input is too long for requested model."},
}


@pytest.mark.parametrize("provider", OVERFLOWS)
def test_an_overflow_reaches_each_caller_in_its_own_shape_and_words(provider):
    body, report = OVERFLOWS[provider], read_error(OVERFLOWS[provider])
    error = CallError(400, report.message, provider_type=report.type, provider_code=report.code, provider_body=body)
    shown = {caller: Attempt(caller, "chat").api.error_body(error) for caller in CALLERS}
    assert shown.get(provider, body) is body
    assert all(report.message in it["error"]["message"] for it in shown.values())
    assert shown["chat"].keys() == {"error"} and shown["chat"]["error"]["code"] == "context_length_exceeded"
    assert (shown["messages"]["type"], shown["messages"]["error"]["type"]) == ("error", "invalid_request_error")
    assert shown["messages"]["error"]["message"].count("prompt is too long") == 1
    assert (shown["gemini"]["error"]["code"], shown["gemini"]["error"]["status"]) == (400, "INVALID_ARGUMENT")
