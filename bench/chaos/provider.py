"""A provider that keeps its own books, signs each answer with whose call it is, and misbehaves as the seed says."""

import asyncio
import contextlib
import random
import re
import socket
import struct
from collections import Counter

import orjson

from bench.chaos import formats
from bench.chaos.evidence import Request
from bench.chaos.plan import MARK, OUTPUT_CAP, STOP, pick
from tests.support.replies import sse

MISDEEDS = ("stalls", "stalls midway", "resets", "resets midway", "ends midway", "is not HTTP", "sends a page")
MISDEEDS += ("sends garbage midway", "breaks its framing", "says 500", "says 429")
_CONDUCT = {"answers": 80, "answers slowly": 9} | dict.fromkeys(MISDEEDS, 1)
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
# To a caller who stops reading, until every buffer on the way is full. It is not text, so it costs nothing.
_FILLER = sse({"choices": [{"index": 0, "delta": {}, "finish_reason": None}], "obfuscation": "x" * 65536})
_MOST_FILLERS = 1024


class Provider:
    def __init__(self, plan):
        self.requests = []
        self.unfinished = {}  # requests, by connection
        self._plan = plan
        self._tries = Counter()
        self._idle = set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]

    async def close_idle_connections(self):
        for writer in self._idle:
            writer.close()

    def close(self):
        self._server.close()

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while not writer.is_closing():
                self._idle.add(writer)
                try:
                    head = await reader.readuntil(b"\r\n\r\n")
                finally:
                    self._idle.remove(writer)
                body = await reader.readexactly(int(_LENGTH.search(head)[1]))
                try:
                    await self._note(head, body, reader, writer).send()
                finally:
                    self.unfinished.pop(writer, None)

    def _note(self, head, body, reader, writer):
        _, provider, _, api, *_ = head.split(b" ")[1].decode().split("/")
        call = self._plan.call(int(MARK.search(body.decode())[3]))
        self._tries[call.number] += 1
        chance = random.Random(f"{self._plan.seed} {call.number} {self._tries[call.number]}")
        serial = len(self.requests)
        pieces = [f"{call.mark}{serial}/{index} " for index in range(chance.randint(2, 4))]
        # Close to the cap, so that a call too many shows as a budget passed.
        usage = chance.randint(10, 60), 0 if api == "embeddings" else chance.randint(OUTPUT_CAP - 12, OUTPUT_CAP)
        conduct = "floods" if call.manner == "stops reading" else pick(chance, _CONDUCT)
        request = Request(serial, call.number, provider, conduct, "".join(pieces), usage)
        self.requests.append(request)
        self.unfinished[writer] = request
        if call.meets_stop:
            pieces += [STOP[:2], STOP[2:], " must not be shown"]
        return _Reply(request, call, api, pieces, chance, reader, writer)


class _Reply:
    def __init__(self, request, call, api, pieces, chance, reader, writer):
        self._request, self._call, self._chance, self._reader, self._writer = request, call, chance, reader, writer
        self._kind = "text/event-stream" if call.stream else "application/json"
        if call.stream:
            opening, middle, self._ending = formats.streamed_reply(api, pieces, request.usage)
            self._beginning, self._middle = b"".join([*opening, middle[0]]), middle[1:]
        else:
            body = orjson.dumps(formats.whole_reply(api, "".join(pieces), request.usage))
            self._beginning, self._middle, self._ending = body[:40], [], [body[40:]]

    async def send(self):
        match self._request.conduct:
            case "stalls":
                await self._stall()
            case "resets":
                self._reset()
            case "is not HTTP":
                self._write(self._chance.randbytes(300))
                self._writer.close()
            case "sends a page":
                self._write(self._head(200, "text/html") + _framed(b"<h1>Maintenance</h1>") + _framed(b""))
            case "says 500" | "says 429":
                error = orjson.dumps({"error": {"type": "overloaded_error", "message": f"Not now, {self._call.mark}"}})
                head = self._head(int(self._request.conduct[-3:]), "application/json", "retry-after-ms: 5\r\n")
                self._write(head + _framed(error) + _framed(b""))
            case _:
                self._write(self._head(200, self._kind) + _framed(self._beginning))
                await self._go_on()

    async def _go_on(self):
        conduct = self._request.conduct
        if conduct != "answers":
            await asyncio.sleep(0.02)  # so that the beginning is relayed first
        match conduct:
            case "stalls midway":
                await self._stall()
            case "resets midway":
                self._reset()
            case "ends midway":
                self._write(_framed(b""))
            case "breaks its framing":
                self._write(b"no length\r\n" + self._chance.randbytes(50))
                await self._stall()
            case "sends garbage midway":  # in place of a piece of the answer
                self._write(_framed(b"data: {\xff%b\n\n" % self._chance.randbytes(20).hex().encode()))
                await self._finish(self._middle[1:], 0)
            case "floods":
                for _ in range(_MOST_FILLERS):
                    self._write(_framed(_FILLER))
                    self._request.held_back |= self._writer.transport.get_write_buffer_size() > len(_FILLER)
                    await self._writer.drain()
                await self._stall()
            case _:
                slow = conduct == "answers slowly" or self._call.manner != "waits"
                await self._finish(self._middle, self._chance.uniform(0.01, 0.1) if slow else 0)
                self._request.completed = True

    async def _finish(self, events, gap):
        for event in events:
            self._write(_framed(event))
            await asyncio.sleep(gap)
        await asyncio.sleep(gap)
        self._write(_framed(b"".join(self._ending)) + _framed(b""))

    async def _stall(self):
        """For good, so a connection that the gateway forgets is still here at the end."""
        await self._reader.read()
        self._writer.close()

    def _reset(self):
        if not self._writer.is_closing():
            self._writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
            self._writer.transport.abort()

    def _write(self, data):
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)

    def _head(self, status, kind, more=""):
        lines = f"content-type: {kind}\r\ntransfer-encoding: chunked\r\nx-request-id: {self._request.serial}\r\n{more}"
        return f"HTTP/1.1 {status} Chaos\r\n{lines}\r\n".encode()


def _framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)
