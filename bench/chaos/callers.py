"""The applications: they call, and some leave or stop reading. None sends a call twice."""

import asyncio
import time

import aiohttp
import orjson

from bench.chaos import formats
from bench.chaos.evidence import Reply
from bench.chaos.plan import MARK
from bench.chaos.policy import TOTAL_TIMEOUT

AT_ONCE = 128
HUNG_AFTER = 45


class Callers:
    def __init__(self, plan, urls):
        self.replies = []
        self._plan, self._urls = plan, urls
        self._room = asyncio.Semaphore(AT_ONCE)
        self._tasks = set()

    async def start(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def send(self, numbers, seconds):
        """Spreads the calls over at least that long, and returns once the last has begun."""
        due = time.monotonic()
        for number in numbers:
            await self._room.acquire()
            task = asyncio.create_task(self._call(self._plan.call(number)))
            self._tasks.add(task)
            task.add_done_callback(self._forget)
            due += seconds / len(numbers)
            await asyncio.sleep(due - time.monotonic())

    async def finish(self):
        await asyncio.gather(*self._tasks)
        await self.close()

    async def close(self):
        await self._session.close()

    def _forget(self, task):
        self._room.release()
        if task.cancelled() or not task.exception():  # `finish` raises the rest
            self._tasks.remove(task)

    async def _call(self, call):
        reply, raw = Reply(call.number, began=time.time()), bytearray()
        leaves = call.manner == "leaves early"
        try:
            async with asyncio.timeout(call.patience * 0.1 if leaves else HUNG_AFTER):
                reply.ending = await self._converse(call, reply, raw)
        except TimeoutError:
            reply.ending = "left" if leaves else "hung"
        except aiohttp.ClientError:
            reply.ending = "cut"
        reply.ended = time.time()
        reply.marks = frozenset(mark[0] for mark in MARK.finditer(raw.decode(errors="replace")))
        if reply.request_id and not reply.error and (call.stream or reply.ending == "answered"):
            reply.text, is_sound = (formats.read_stream if call.stream else formats.read_whole)(call.api, bytes(raw))
            if reply.ending == "answered" and not is_sound:
                reply.ending, reply.error = "error", "in the stream"
        self.replies.append(reply)

    async def _converse(self, call, reply, raw):
        response = await self._post(call, reply)
        try:
            reply.request_id = response.headers.get("x-gateway-request-id")
            reply.cache = response.headers.get("x-gateway-cache")
            if response.status != 200:
                reply.error = response.headers.get("x-gateway-error", f"the provider's {response.status}")
            elif call.manner == "stops reading":
                await asyncio.sleep(call.patience * (TOTAL_TIMEOUT + 0.5))
                return "left"
            async for chunk in response.content.iter_any():
                raw += chunk
                if call.manner == "leaves midway":
                    return "left"
            return "error" if reply.error else "answered"
        finally:
            response.close()  # This keeps a connection whose reply was read to its end.

    async def _post(self, call, reply):
        """As a load balancer does, it passes over a replica that takes no connection."""
        options = {"data": orjson.dumps(call.body), "headers": call.headers}
        reply.replica = call.number % len(self._urls)
        try:
            return await self._session.post(self._urls[reply.replica] + call.path, **options)
        except aiohttp.ClientConnectorError:
            reply.replica = (reply.replica + 1) % len(self._urls)
            return await self._session.post(self._urls[reply.replica] + call.path, **options)
