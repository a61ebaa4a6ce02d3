"""The corners of HTTP that SDKs leave alone and proxies do not."""

import json
import socket

from tests.support.gateway import wait_for
from tests.support.policies import KEY, policy_for
from tests.support.provider import HANG
from tests.support.replies import HELLO, chat_body, says_json


def request(*headers, version="1.1", **fields):
    body = json.dumps({"model": "chat", "messages": HELLO, **fields})
    lines = [f"POST /v1/chat/completions HTTP/{version}", f"x-api-key: {KEY}", f"content-length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=30)


def test_a_stream_over_http_1_0_is_not_chunked(serve, provider):
    with connect(serve(policy_for(provider.url))) as connection:
        connection.sendall(request(version="1.0", stream=True))
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert b"chunked" not in head and body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_pipelined_requests_are_answered_in_order(serve, provider):
    provider.queue = [says_json(chat_body("Slow"), before=0.1), says_json(chat_body("Quick"))]
    with connect(serve(policy_for(provider.url))) as connection:
        connection.sendall(request() + request("connection: close"))
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies] == [chat_body("Slow"), chat_body("Quick")]


def test_a_caller_who_leaves_with_a_second_request_waiting_ends_the_first(serve, provider):
    provider.usually = says_json({}, before=HANG)
    with connect(serve(policy_for(provider.url))) as connection:
        connection.sendall(request() + request())
        wait_for(lambda: provider.heard)
    assert provider.heard[0].hung_up.wait(10)


def test_a_client_that_asks_before_sending_its_body_is_told_to_go_on(serve, provider):
    head, separator, body = request("expect: 100-continue", "connection: close").partition(b"\r\n\r\n")
    with connect(serve(policy_for(provider.url))) as connection:
        connection.sendall(head + separator)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert b"Hi there" in connection.makefile("rb").read()


def test_a_refusal_reaches_a_client_that_sends_all_first_and_keeps_no_connection(serve, provider):
    """As urllib does."""
    gateway = serve(policy_for(provider.url) | {"max_request_bytes": 1_000_000})
    large = request("connection: close", padding="x" * 20_000_000)
    for sent, status in [(large, b"413"), (large.replace(KEY.encode(), b"wrong"), b"401"), (large[:1000], b"413")]:
        with connect(gateway) as connection:
            connection.sendall(sent)
            assert connection.makefile("rb").read().split()[1] == status
