"""Requests sent behind one that is still being answered, on a real socket."""

import asyncio
from types import SimpleNamespace

import pytest

from gateway.server.downstream import AsgiDownstream
from gateway.server.process.connection import MAX_PIPELINED, ConnectionGuard, GuardedConnection
from gateway.server.process.listener import listen
from gateway.server.process.worker import create_server
from gateway.server.requests import headers_of

GET = b"GET / HTTP/1.1\r\n\r\n"
WHOLE = b"5\r\nfirst\r\n4\r\nlast\r\n0\r\n\r\n"


@pytest.fixture
async def client(monkeypatch):
    """Each answer stops halfway until `go_on` is set."""
    go_on, left, sizes_read = asyncio.Event(), asyncio.Event(), asyncio.Queue()

    requests = []

    def data_received(connection, data, real=GuardedConnection.data_received):
        real(connection, data)
        sizes_read.put_nowait(len(data))

    monkeypatch.setattr(GuardedConnection, "data_received", data_received)

    async def app(scope, receive, send):
        downstream = AsgiDownstream(headers_of(scope), receive, send)
        requests.append((await downstream.read_body(1_000_000), headers_of(scope)))
        downstream.on_disconnect(left.set)
        await downstream.start(200, {})
        await downstream.write(b"first")
        await go_on.wait()
        await downstream.finish(b"last")

    async def send(data):
        writer.write(data)
        unread = len(data)
        while unread:
            unread -= await asyncio.wait_for(sizes_read.get(), 30)

    async def rest():
        go_on.set()
        return await asyncio.wait_for(reader.read(), 30)

    listener = listen("127.0.0.1", 0)
    server = create_server(ConnectionGuard(app))
    serving = asyncio.create_task(server.serve([listener]))
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    yield SimpleNamespace(send=send, rest=rest, close=writer.close, left=left, requests=requests, write=writer.write)
    go_on.set()
    writer.close()
    server.should_exit = True
    await serving


@pytest.mark.parametrize(
    "behind",
    [
        b"nonsense\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nnonsense\r\n",
        b"GET / HTTP/1.1\r\nx: " + b"x" * 70_000,
    ],
    ids=["head", "path", "body", "size"],
)
@pytest.mark.parametrize("sound", [1, 2])
async def test_a_broken_request_leaves_the_answers_before_it_whole(client, sound, behind):
    await client.send(GET * sound)
    await client.send(behind)
    answers = await client.rest()
    assert answers.count(b"HTTP/1.1 ") == answers.count(WHOLE) == sound


@pytest.mark.parametrize(
    "sent", [b"POST /\xff HTTP/1.1\r\n\r\n", b"CONNECT 127.0.0.1:1 HTTP/1.1\r\ncontent-length: 5\r\n\r\n"]
)
async def test_a_broken_request_with_nothing_before_it_is_refused(client, sent):
    await client.send(sent)
    assert (await client.rest()).startswith(b"HTTP/1.1 400")


async def test_only_so_many_requests_wait(client):
    await client.send(GET * 1000)
    answers = await client.rest()
    assert answers.count(WHOLE) == 1 + MAX_PIPELINED
    assert b"connection: close" in answers.rpartition(b"HTTP/1.1 ")[2]


async def test_a_caller_is_seen_to_leave_with_a_request_waiting(client):
    await client.send(GET)
    await client.send(GET)
    client.close()
    assert await asyncio.wait_for(client.left.wait(), 30)


async def test_an_offer_to_upgrade_does_not_change_the_version(client):
    await client.send(b"GET / HTTP/1.0\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n")
    assert (await client.rest()).endswith(b"\r\n\r\nfirstlast")


async def test_a_length_may_have_any_number_of_leading_zeros(client):
    await client.send(b"POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: " + b"0" * 5000 + b"2\r\n\r\n{}")
    assert (await client.rest()).endswith(WHOLE)


async def test_a_trailer_does_not_pass_for_a_header(client):
    head = b"POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n"
    await client.send(head + b"1\r\n{\r\n1;note\r\n}\r\n0\r\nx-gateway-user: other\r\n\r\n")
    assert (await client.rest()).endswith(WHOLE)
    assert client.requests == [(b"{}", {b"connection": b"close", b"transfer-encoding": b"chunked"})]


async def test_large_pipelined_bodies_wait_in_the_socket_and_arrive_whole(client):
    bodies = [bytes([letter]) * 900_000 for letter in b"abc"]
    await client.send(GET)
    for body in bodies:
        client.write(b"POST / HTTP/1.1\r\ncontent-length: 900000\r\n\r\n" + body)
    client.write(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n")
    assert (await client.rest()).count(WHOLE) == 5
    assert [body for body, _ in client.requests] == [b"", *bodies, b""]


async def test_a_large_head_is_refused_though_it_comes_in_one_piece(client):
    await client.send(b"GET / HTTP/1.1\r\nx: " + b"x" * 66_000 + b"\r\n\r\n")
    assert (await client.rest()).startswith(b"HTTP/1.1 431")


async def test_a_broken_request_leaves_the_end_of_the_body_before_it_alone(client):
    await client.send(b"POST / HTTP/1.1\r\ncontent-length: 4\r\n\r\n{")
    await client.send(b"\r\n}nonsense\r\n\r\n")
    assert (await client.rest()).endswith(WHOLE)
    assert client.requests[0][0] == b"{\r\n}"
