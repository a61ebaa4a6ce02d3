import asyncio
from contextlib import aclosing

import httpx
import pytest

from gateway.upstream.pool import Exchange, Pool


async def test_framing_that_breaks_between_two_reads_is_a_broken_connection():
    may_break, closed = asyncio.Event(), asyncio.Event()

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n")
        await may_break.wait()
        writer.write(b"no length\r\n")
        await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server, aclosing(Pool()) as pool:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        response = await pool.handle_async_request(httpx.Request("GET", url, extensions={"exchange": Exchange(30)}))
        assert await anext(response.stream) == b"hi"
        may_break.set()
        await asyncio.wait_for(closed.wait(), 30)
        with pytest.raises(httpx.ReadError):
            await anext(response.stream)
        await response.aclose()
