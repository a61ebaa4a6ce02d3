import anthropic
import openai
import pytest

from gateway.model.errors import CallError, gateway_error
from gateway.wire.errors import read_error
from gateway.wire.registry import ENDPOINTS
from gateway.wire.reply import ReportedError, TruncatedReply, UnusableReply
from tests.wire import traffic
from tests.wire.sdks import assemble
from tests.wire.traffic import DONE, EVENTS, STREAMED, chunk, framed, read, relay, whole

BUSY = {"error": {"code": 503, "message": "busy"}}


@pytest.mark.parametrize("api", ["chat", "responses", "embeddings", "messages", "count_tokens"])
def test_a_200_without_an_answer_is_a_failure(api):
    with pytest.raises(ReportedError) as raised:
        read(api, BUSY)
    assert read_error(raised.value.body).status == 503
    for reply in (b"<html>down</html>", b"", b"[]", b'{"choices":[],"data":[]}'):
        with pytest.raises(UnusableReply):
            read(api, reply)


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_empty_answer_with_a_reason_is_a_billed_reply(reason):
    reply = whole("chat", "")
    reply["choices"][0]["finish_reason"] = reason
    for reply_info in (read("chat", reply)[1], relay("chat", [chunk(finish=reason), traffic.usage_chunk()]).reply_info):
        assert (reply_info.finish_reason, reply_info.usage.output_tokens) == (reason, 20)


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("chat", BUSY),
        ("chat", chunk(finish="error", error=BUSY["error"])),
        ("chat", b'error: {"message":"busy"}\n\n'),
        ("chat", b"event: error\ndata: busy\n\n"),
        ("chat", b'{"error":{"message":"busy"}}\n\n'),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "busy"}),
        ("responses", {"type": "response.failed", "response": BUSY}),
    ],
)
def test_an_error_after_the_opening_leaves_room_for_another_attempt(api, error):
    opening, *rest = EVENTS[api](["late"])
    out = relay(api, [b"".join(map(framed, [opening, error, *rest]))])
    assert read_error(out.relay.failure.body).message == "busy"
    assert out.relay.failure.__traceback__ is None  # whose frames would keep the call alive
    assert (out.events, out.relay.has_content, out.relay.ended) == ([opening], False, False)


@pytest.mark.parametrize(("api", "last_needed"), [("chat", -3), ("messages", -2), ("responses", -1)])
def test_a_stream_that_breaks_at_any_byte_is_whole_or_truncated(api, last_needed):
    frames = [framed(event) for event in EVENTS[api](["The total is"])]
    raw, complete = b"".join(frames), len(b"".join(frames[:last_needed]) + frames[last_needed].rstrip())
    for length in range(len(raw)):
        out = relay(api, [raw[:length]])
        if length < complete:
            assert isinstance(out.relay.failure, TruncatedReply)
            assert out.reply_info.finish_reason is None
        else:
            assert (out.relay.failure, out.raw.count(b"[DONE]")) == (None, api == "chat")
            assert api != "messages" or out.events[-1] == {"type": "message_stop"}


def test_done_makes_a_chat_stream_whole_unless_nothing_came():
    assert relay("chat", [chunk("a"), DONE]).relay.ended
    assert relay("chat", [chunk({"role": "assistant"}), DONE]).relay.ended
    assert isinstance(relay("chat", [DONE]).relay.failure, UnusableReply)


def test_a_garbled_event_is_not_skipped():
    out = relay("chat", [chunk("a", "stop"), b'data: {"choi\n\n', DONE])
    out.relay.feed_end()
    assert str(out.relay.failure) == "sent an event that is not a JSON object"


def test_an_incomplete_response_is_a_valid_ending():
    last = traffic.response(status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    out = relay("responses", [{"type": "response.incomplete", "response": last}])
    assert (out.relay.ended, out.reply_info.finish_reason) == (True, "max_output_tokens")


@pytest.mark.parametrize("api", STREAMED)
def test_the_sdks_ignore_a_heartbeat_and_raise_on_an_error_event(api):
    frames = [framed(event) for event in EVENTS[api](["a", "b"])]
    assert assemble(api, ENDPOINTS[api].heartbeat.join([b"", *frames]))[0] == "ab"
    error = ENDPOINTS[api].error_event(gateway_error("provider_error", "it broke"), 3)
    with pytest.raises((openai.APIError, anthropic.APIError), match="it broke"):
        assemble(api, b"".join(frames[:3]) + error)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"error": {"message": "m", "type": "t", "code": "c"}}, ("m", "t", "c", None)),
        ({"error": {"message": "m", "code": "429"}}, ("m", None, "429", 429)),
        ({"object": "error", "message": "m", "type": "t", "code": 400}, ("m", "t", None, 400)),
        ({"type": "error", "message": "m", "code": "c"}, ("m", None, "c", None)),
        ([{"error": {"message": "m", "code": 429, "status": "EXHAUSTED"}}], ("m", "EXHAUSTED", None, 429)),
        ({"detail": [{"msg": "m"}]}, ('[{"msg":"m"}]', None, None, None)),
        ({"error": "cut \ud83e"}, ("cut ?", None, None, None)),
    ],
)
def test_every_shape_of_error_is_read(body, expected):
    report = read_error(body)
    assert (report.message, report.type, report.code, report.status) == expected


def test_errors_take_the_shape_of_the_api_that_was_called():
    error = CallError(503, "busy", provider_body=BUSY)
    assert ENDPOINTS["chat"].error_body(error) == BUSY
    assert ENDPOINTS["messages"].error_body(error) == {
        "type": "error",
        "error": {"type": "api_error", "message": "busy"},
    }
    own = {"message": "no", "type": "authentication_error", "param": None, "code": "invalid_key"}
    assert ENDPOINTS["chat"].error_body(gateway_error("invalid_key", "no")) == {"error": own}
