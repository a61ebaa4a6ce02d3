"""Requests sent behind one that is still being answered, on a real socket."""

import asyncio
from types import SimpleNamespace

import pytest
import uvicorn

from gateway.server.downstream import AsgiDownstream
from gateway.server.process.connection import MAX_WAITING, GuardedConnection
from gateway.server.process.listener import listen

GET = b"GET / HTTP/1.1\r\n\r\n"
WHOLE = b"5\r\nfirst\r\n4\r\nlast\r\n0\r\n\r\n"


@pytest.fixture
async def line():
    """Each answer stops halfway until `go_on` is set."""
    go_on, left, sizes_read = asyncio.Event(), asyncio.Event(), asyncio.Queue()

    class Heard(GuardedConnection):
        def data_received(self, data):
            super().data_received(data)
            sizes_read.put_nowait(len(data))

    async def app(scope, receive, send):
        caller = AsgiDownstream(scope)
        await caller.read_body(1000)
        caller.when_left(left.set)
        caller.start(200, {})
        await caller.write(b"first")
        await go_on.wait()
        await caller.write(b"last", last=True)

    async def send(data):
        writer.write(data)
        unread = len(data)
        while unread:
            unread -= await asyncio.wait_for(sizes_read.get(), 30)

    async def rest():
        go_on.set()
        return await asyncio.wait_for(reader.read(), 30)

    listener = listen("127.0.0.1", 0)
    server = uvicorn.Server(uvicorn.Config(app, http=Heard, lifespan="off", log_config=None, timeout_keep_alive=60))
    serving = asyncio.create_task(server.serve([listener]))
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    yield SimpleNamespace(send=send, rest=rest, close=writer.close, left=left)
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
async def test_a_broken_request_leaves_the_answers_before_it_whole(line, sound, behind):
    await line.send(GET * sound)
    await line.send(behind)
    answers = await line.rest()
    assert answers.count(b"HTTP/1.1 ") == answers.count(WHOLE) == sound


@pytest.mark.parametrize(
    "sent", [b"POST /\xff HTTP/1.1\r\n\r\n", b"CONNECT 127.0.0.1:1 HTTP/1.1\r\ncontent-length: 5\r\n\r\n"]
)
async def test_a_broken_request_with_nothing_before_it_is_refused(line, sent):
    await line.send(sent)
    assert (await line.rest()).startswith(b"HTTP/1.1 400")


async def test_only_so_many_requests_wait(line):
    await line.send(GET * 1000)
    answers = await line.rest()
    assert answers.count(WHOLE) == 1 + MAX_WAITING
    assert b"connection: close" in answers.rpartition(b"HTTP/1.1 ")[2]


async def test_a_caller_is_seen_to_leave_with_a_request_waiting(line):
    await line.send(GET)
    await line.send(GET)
    line.close()
    assert await asyncio.wait_for(line.left.wait(), 30)


async def test_an_offer_to_upgrade_does_not_change_the_version(line):
    await line.send(b"GET / HTTP/1.0\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n")
    assert (await line.rest()).endswith(b"\r\n\r\nfirstlast")


async def test_a_length_may_have_any_number_of_leading_zeros(line):
    await line.send(b"POST / HTTP/1.1\r\nconnection: close\r\ncontent-length: " + b"0" * 5000 + b"2\r\n\r\n{}")
    assert (await line.rest()).endswith(WHOLE)
