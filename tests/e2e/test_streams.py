import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from http.client import HTTPConnection

import httpx
import pytest

from tests.support.gateway import error_of, wait_for
from tests.support.policies import KEY, policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import (
    HELLO,
    chat_body,
    chat_chunk,
    chat_events,
    message_events,
    response_events,
    says_error,
    says_json,
    sse,
)


def read_to(response, text):
    """Returns the lines that are left, which keep the connection open."""
    lines = response.iter_lines()
    assert any(text in line for line in lines)
    return lines


def test_chunks_go_on_as_they_arrive(serve, provider):
    seen = threading.Event()
    provider.usually = Says(chat_events("first", seen, "second"))
    with serve(policy_for(provider.url)).stream() as response:
        rest = read_to(response, "first")
        seen.set()
        assert [line for line in rest if line][-1] == "data: [DONE]"


@pytest.mark.parametrize(
    "reply",
    [
        Says([chat_chunk(role="assistant"), sse({"error": {"message": "Busy"}})]),
        Says([chat_chunk(role="assistant")]),
        Says([b"\n", b"<html>Down</html>"]),
        says_json({"error": {"message": "Busy", "code": 503}}),
        says_json({"choices": []}),
        says_json({}, 302, {"location": "/elsewhere"}),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_a_failure_before_any_content_is_a_real_http_error(serve, provider, reply, stream):
    provider.usually = reply
    response = serve(policy_for(provider.url)).chat(stream=stream)
    assert error_of(response) == (502, "provider_error") and response.headers["x-should-retry"] == "false"
    assert "Provider first" in response.json()["error"]["message"] and len(provider.heard) == 1


def test_a_heartbeat_commits_the_status_but_not_the_target(serve, provider, backup):
    beaten = threading.Event()
    provider.usually = Says([chat_chunk(role="assistant"), beaten, sse({"error": {"message": "Busy"}})])
    gateway = serve(policy_for(provider.url, backup.url, heartbeat="20ms"))
    with gateway.stream() as response:
        rest = read_to(response, ": keep-alive")
        beaten.set()
        text = "\n".join(rest)
    assert (text.count('"role"'), text.count("error"), text.count("there")) == (1, 0, 1)
    assert "x-gateway-provider" not in response.headers
    assert [attempt["provider"] for attempt in gateway.record(response)["attempts"]] == ["first", "second"]


def test_a_failure_after_a_heartbeat_is_an_error_event(serve, provider):
    beaten = threading.Event()
    provider.usually = says_error(400, "invalid_request_error", "No such tool.", before=beaten)
    with serve(policy_for(provider.url, heartbeat="20ms")).stream() as response:
        rest = read_to(response, ": keep-alive")
        beaten.set()
        assert "No such tool." in [line for line in rest if line][-1]


def test_a_slow_reader_slows_the_provider(serve, provider):
    def has_stopped():
        before = provider.heard[0].bytes_sent
        time.sleep(0.3)
        return provider.heard[0].bytes_sent == before

    piece = chat_chunk(content="x" * 100_000)
    provider.usually = Says(chat_events(*[piece] * 1000))
    gateway = serve(policy_for(provider.url))
    with gateway.stream() as response:
        wait_for(has_stopped)
        assert provider.heard[0].bytes_sent < 50_000_000
        assert sum(map(len, response.iter_raw())) > 100_000_000
    assert gateway.record(response)["outcome"] == "ok"


def test_a_caller_who_leaves_before_the_usage_chunk_pays_what_the_provider_reports(serve, provider):
    has_left, events = threading.Event(), chat_events("Hi")
    provider.usually = Says([*events[:-2], has_left, 0.2, *events[-2:]])
    gateway = serve(policy_for(provider.url))
    with gateway.stream() as response:
        read_to(response, '"stop"')
    has_left.set()
    record = gateway.record(response)
    assert (record["usage_source"], record["cost"]) == ("reported", "0.0004")


def test_a_caller_who_leaves_a_stream_closes_the_provider_and_pays_an_estimate(serve, provider):
    provider.usually = Says(message_events("abc " * 199, "last", HANG, input_tokens=1000))
    gateway = serve(policy_for(provider.url, kind="anthropic"))
    with gateway.stream("/v1/messages", max_tokens=500) as response:
        read_to(response, "last")
    assert provider.heard[0].hung_up.wait(10)
    record = gateway.record(response)
    assert (record["outcome"], record["usage_source"], record["cost"]) == ("cancelled", "estimated", "0.004")
    assert Decimal(record["cost_upper_bound"]) > Decimal("0.005")


def test_an_estimate_is_never_above_the_output_cap(serve, provider):
    provider.usually = Says(message_events(" " * 4000, "last", HANG))
    gateway = serve(policy_for(provider.url, kind="anthropic"))
    with gateway.stream("/v1/messages", max_tokens=300) as response:
        read_to(response, "last")
    record = gateway.record(response)
    assert (record["usage_source"], record["output_tokens"]) == ("estimated", 300)


@pytest.mark.parametrize("stream", [True, False])
def test_a_caller_who_leaves_before_the_first_byte_closes_the_provider(serve, provider, stream):
    provider.usually = says_json(chat_body(), before=HANG)
    gateway = serve(policy_for(provider.url))
    body = json.dumps({"model": "chat", "messages": HELLO, "stream": stream})
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as caller:
        caller.request("POST", "/v1/chat/completions", body, {"x-api-key": KEY})
        wait_for(lambda: provider.heard)
    assert provider.heard[0].hung_up.wait(10)


def test_the_pool_holds_many_streams_and_survives_their_cancellation(serve, provider):
    provider.queue = [Says(chat_events("first", HANG))] * 150
    gateway = serve(policy_for(provider.url))
    with contextlib.ExitStack() as stack:
        held = [read_to(stack.enter_context(gateway.stream()), "first") for _ in range(150)]
        assert gateway.chat().is_success and len(held) == 150

    def give_up(number):
        with contextlib.suppress(httpx.TimeoutException):
            gateway.post("/v1/chat/completions", {"model": "chat", "messages": HELLO}, timeout=(number % 20 + 1) / 1000)

    usual, provider.usually = provider.usually, says_json(chat_body(), before=HANG)
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(give_up, range(1, 200)))
    # Connections are accepted in order, so once a new one is answered, none of those is still waiting to be read.
    assert httpx.get(f"http://127.0.0.1:{gateway.port}/healthz", timeout=30).is_success
    wait_for(lambda: sum(not heard.hung_up.is_set() for heard in provider.heard) == 1)
    provider.usually = usual
    assert gateway.chat().is_success


def test_streams_reuse_their_connection(serve, provider):
    gateway = serve(policy_for(provider.url))
    for _ in range(10):
        gateway.record(gateway.chat(stream=True))
    assert len({heard.connection for heard in provider.heard}) < 5


def test_a_stop_ends_a_responses_stream_properly_and_closes_the_provider(serve, provider):
    provider.usually = Says(response_events("Yes.\n", "\nUs", "er: more", HANG))
    gateway = serve(policy_for(provider.url, model={"stop": ["\n\nUser:"]}))
    with gateway.openai.responses.stream(model="chat", input="Hello") as stream:
        events = list(stream)
        assert stream.get_final_response().output_text == "Yes."
    assert not any("Us" in event.to_json(warnings=False) for event in events)
    assert provider.heard[0].hung_up.wait(10) and "stop" not in provider.heard[0].json


def test_stops_cut_a_whole_reply_and_reach_the_provider_as_far_as_it_takes_them(serve, provider):
    provider.usually = says_json(chat_body("one E two"))
    response = serve(policy_for(provider.url, model={"stop": ["C", "D", "E"]})).chat(stop=["A", "B"])
    assert response.json()["choices"][0]["message"]["content"] == "one "
    assert provider.heard[0].json["stop"] == ["A", "B", "C", "D"]
