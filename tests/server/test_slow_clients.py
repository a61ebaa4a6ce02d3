"""The time limits on a connection, shortened, on a real socket."""

import asyncio

import pytest
import uvicorn

from gateway.model.errors import CallError
from gateway.server import caller, connection
from gateway.server.listener import listen


@pytest.fixture
async def connect(monkeypatch):
    for module, name in [(connection, "HEAD_TIME"), (connection, "STALLED_READER"), (caller, "UPLOAD_PAUSE")]:
        monkeypatch.setattr(module, name, 0.1)
    monkeypatch.setattr(caller, "UPLOAD_TIME", 0.3)
    caller_left = asyncio.Event()

    async def app(scope, receive, send):
        client = caller.HttpCaller(scope)
        try:
            await client.read_body(1000)
        except CallError as error:
            await client.respond(error.status, {}, error.message.encode())
            return
        client.when_left(caller_left.set)
        client.start(200, {})
        await client.write(b"x" * 50_000_000)
        await caller_left.wait()

    async def open_connection():
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writers.append(writer)
        return reader, writer, caller_left

    listener, writers = listen("127.0.0.1", 0), []
    server = uvicorn.Server(uvicorn.Config(app, http=connection.Connection, lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    yield open_connection
    for writer in writers:
        writer.close()
    server.should_exit = True
    await serving


@pytest.mark.parametrize("sent", [b"", b"POST / HTTP/1.1\r\nhost: "])
async def test_a_head_that_never_ends_closes_the_connection(connect, sent):
    reader, writer, _ = await connect()
    writer.write(sent)
    assert await asyncio.wait_for(reader.read(), 20) == b""


@pytest.mark.parametrize("trickles", [False, True])
async def test_a_slow_upload_is_told_so(connect, trickles):
    reader, writer, _ = await connect()
    writer.write(b"POST / HTTP/1.1\r\ncontent-length: 1000\r\n\r\n{")
    reply = asyncio.create_task(asyncio.wait_for(reader.readuntil(b"too slowly"), 20))
    while not (await asyncio.wait([reply], timeout=0.03))[0]:
        writer.write(b" " * trickles)
    assert reply.result().startswith(b"HTTP/1.1 400")


async def test_a_reader_that_stalls_is_cut_off(connect):
    _, writer, caller_left = await connect()
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    assert await asyncio.wait_for(caller_left.wait(), 20)


async def test_a_slow_but_steady_reader_is_not(connect, monkeypatch):
    monkeypatch.setattr(connection, "STALLED_READER", 1)
    reader, writer, caller_left = await connect()
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    for _ in range(25):
        await asyncio.sleep(0.05)
        await reader.readexactly(1_000_000)
    assert not caller_left.is_set()
