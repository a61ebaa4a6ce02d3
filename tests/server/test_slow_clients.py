"""The time limits on a connection. A test shortens only the limit that it is about."""

import asyncio
import socket

import pytest

from gateway.model.errors import CallError
from gateway.server import downstream, requests
from gateway.server.process import connection
from gateway.server.process.listener import listen
from gateway.server.process.worker import create_server
from tests.pipeline.rig import FIRST, Client, Rig
from tests.support.policies import policy_for
from tests.support.provider import Says
from tests.support.replies import chat_events
from tests.support.virtual_time import VirtualLoop


@pytest.fixture
async def connect(monkeypatch):
    """It takes `monkeypatch` so that the server stops before a clock that a test has moved on is put back."""
    disconnected = asyncio.Event()

    async def app(scope, receive, send):
        client = downstream.AsgiDownstream(requests.headers_of(scope), receive, send)
        try:
            await client.read_body(1000)
        except CallError as error:
            await client.respond(error.status, {}, error.message.encode())
            return
        client.on_disconnect(disconnected.set)
        await client.start(200, {})
        await client.write(b"x" * 70_000_000)
        await disconnected.wait()
        await client.end_abandoned_response()

    async def open_connection():
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
        writers.append(writer)
        return reader, writer, disconnected

    listener, writers = listen("127.0.0.1", 0), []
    server = create_server(connection.ConnectionGuard(app))
    serving = asyncio.create_task(server.serve([listener]))
    yield open_connection
    for writer in writers:
        writer.close()
    server.should_exit = True
    await serving


@pytest.mark.parametrize("sent", [b"", b"POST / HTTP/1.1\r\nhost: "])
async def test_a_head_that_never_ends_closes_the_connection(connect, sent, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_TIME", 0.1)
    reader, writer, _ = await connect()
    writer.write(sent)
    assert await asyncio.wait_for(reader.read(), 20) == b""


@pytest.mark.parametrize("trickles", [False, True])
async def test_a_slow_upload_is_refused(connect, trickles, monkeypatch):
    monkeypatch.setattr(requests, "UPLOAD_TIME" if trickles else "UPLOAD_PAUSE", 0.1)
    reader, writer, _ = await connect()
    writer.write(b"POST / HTTP/1.1\r\ncontent-length: 1000\r\n\r\n{")
    reply = asyncio.create_task(asyncio.wait_for(reader.readuntil(b"too slowly"), 20))
    while not (await asyncio.wait([reply], timeout=0.03))[0]:
        writer.write(b" " * trickles)
    assert reply.result().startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    "limit", [(connection, "STALLED_READER"), (downstream, "WRITE_TIMEOUT")], ids=["serve", "ASGI"]
)
async def test_a_reader_that_stalls_is_cut_off(connect, limit, monkeypatch):
    monkeypatch.setattr(*limit, 0.1)
    _, writer, disconnected = await connect()
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    assert await asyncio.wait_for(disconnected.wait(), 20)


async def test_a_slow_but_steady_reader_is_not_cut_off(connect, monkeypatch):
    loop, skipped = asyncio.get_running_loop(), 0
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + skipped)
    reader, writer, disconnected = await connect()
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    for _ in range(4):
        await reader.readexactly(12_000_000)  # more than the kernel's buffers take
        skipped += 0.9 * connection.STALLED_READER
        await asyncio.sleep(0.01)
    assert not disconnected.is_set()


def test_a_slow_reader_is_not_taken_for_a_stalled_provider(tmp_path, monkeypatch):
    async def write_slowly(client, data):
        await asyncio.sleep(10)
        client.text += data.decode()

    async def stream():
        rig = Rig(tmp_path, policy_for(FIRST, model={"timeouts": {"idle": "2s"}}))
        rig.script("first", Says(chat_events("one", 1, "two", 1, "three")))
        return await rig.call(stream=True)

    monkeypatch.setattr(Client, "write", write_slowly)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        call = runner.run(stream())
    assert (call.record["outcome"], "three" in call.text) == ("ok", True) and call.record["duration_ms"] > 30_000
