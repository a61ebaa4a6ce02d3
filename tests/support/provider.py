"""A provider on a real loopback socket that says what a test tells it to."""

import asyncio
import json
import threading
from dataclasses import dataclass, field

import httptools

PROVIDER_KEY = "sk-provider-0123456789abcdef"
HANG = object()  # as a step: says nothing more, until the gateway hangs up
RESET = object()  # as a step: breaks the connection


@dataclass
class Says:
    """Each step is bytes to send as one HTTP chunk, seconds to pause, a threading.Event to wait for, HANG or RESET."""

    steps: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    before: object = 0  # a step before the headers


@dataclass
class Heard:
    method: str = ""
    path: str = ""
    headers: dict = field(default_factory=dict)
    raw: bytes = b""
    connection: int = 0
    bytes_sent: int = 0
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def json(self):
        return json.loads(self.raw)


class Provider:
    """A context manager. Says what is in `queue` first, then `usually`. Either may be a function of the request."""

    def __init__(self, usually, tls=None):
        self.usually, self.queue, self.heard = usually, [], []
        self._tls, self._connections = tls, 0

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)), daemon=True)
        self._thread.start()
        assert ready.wait(20)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(20)

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await self._loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, ssl=self._tls, backlog=1024)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self.port}"
        self.open_connections = set()
        ready.set()
        await self._stop.wait()
        server.close()
        for connection in list(self.open_connections):
            connection.transport.abort()
        await asyncio.sleep(0)


class _Connection(asyncio.Protocol):
    def __init__(self, provider):
        provider._connections += 1
        self.provider, self.number = provider, provider._connections
        self.parser = httptools.HttpRequestParser(self)
        self.writable, self.answering = asyncio.Event(), None
        self.pause_writing, self.resume_writing = self.writable.clear, self.writable.set

    def connection_made(self, transport):
        self.transport = transport
        self.provider.open_connections.add(self)
        self.writable.set()

    def connection_lost(self, _):
        self.provider.open_connections.discard(self)
        if self.answering and self.answering.cancel():
            self.heard.hung_up.set()

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.heard, self.pieces = Heard(connection=self.number), []

    def on_url(self, url):
        self.heard.path += url.decode()

    def on_header(self, name, value):
        self.heard.headers[name.decode().lower()] = value.decode()

    def on_body(self, body):
        self.pieces.append(body)

    def on_message_complete(self):
        self.heard.method, self.heard.raw = self.parser.get_method().decode(), b"".join(self.pieces)
        says = self.provider.queue.pop(0) if self.provider.queue else self.provider.usually
        self.provider.heard.append(self.heard)
        self.answering = asyncio.create_task(self.answer(says(self.heard) if callable(says) else says))

    async def answer(self, says):
        await self.take(says.before)
        lines = [f"HTTP/1.1 {says.status} Scripted", *(f"{name}: {value}" for name, value in says.headers.items())]
        self.transport.write("\r\n".join([*lines, "transfer-encoding: chunked", "", ""]).encode())
        for step in says.steps:
            await self.take(step)
        self.transport.write(b"0\r\n\r\n")

    async def take(self, step):
        if isinstance(step, bytes):
            self.transport.write(b"%x\r\n%b\r\n" % (len(step), step))
            self.heard.bytes_sent += len(step)
            await self.writable.wait()
        elif isinstance(step, threading.Event):
            while not step.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        elif step is HANG or step is RESET:
            if step is RESET:
                self.transport.close()
            await asyncio.sleep(120)
        elif step:
            await asyncio.sleep(step)
