"""Loads that wrk cannot make: streams read to their end, and streams held open."""

import asyncio
import io
import itertools
import time

import aiohttp
import orjson

from bench.processes import KEY
from bench.upstream import CHUNKS
from bench.workloads import STREAM


def _session(server):
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **server.headers}
    return aiohttp.ClientSession(server.url, headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def _post(session, body):
    reply = await session.post("/v1/chat/completions", data=body)
    reply.raise_for_status()
    return reply


async def cpu_per_chunk(server, streams):
    """With what the call itself costs spread over its chunks."""

    async def read(number):
        await asyncio.sleep(number / streams)
        text = await (await _post(session, orjson.dumps(STREAM))).read()
        assert text.count(b"word ") == CHUNKS and b"[DONE]" in text

    async with _session(server) as session:
        before = server.cpu_seconds()
        await asyncio.gather(*map(read, range(streams)))
    return (server.cpu_seconds_once_idle() - before) / (streams * CHUNKS)


async def memory_per_stream(server, streams):
    async def hold():
        async with opening:
            reply = await _post(session, orjson.dumps(STREAM))
            await reply.content.readuntil(b"word ")
        return reply

    opening = asyncio.Semaphore(100)
    async with _session(server) as session:
        await hold()
        before = server.memory()
        replies = await asyncio.gather(*(hold() for _ in range(streams)))
        grown = server.memory() - before
        assert not any(reply.closed for reply in replies)
    return grown / streams


async def longest_stall(server, body):
    """The longest gap between a stream's chunks, beyond the usual one, while another call sends this body."""

    async def disturb():
        await asyncio.sleep(0.2)
        async with session.post("/v1/chat/completions", data=aiohttp.BytesIOPayload(io.BytesIO(body))) as reply:
            await reply.read()
            return reply.status

    async with _session(server) as session:
        large, gaps = asyncio.create_task(disturb()), []
        while not large.done():
            reply = await _post(session, orjson.dumps(STREAM))
            arrivals = [time.monotonic() async for _ in reply.content.iter_any()]
            gaps += [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    return max(gaps) - sorted(gaps)[len(gaps) // 2], large.result()
