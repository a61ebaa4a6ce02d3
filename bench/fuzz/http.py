"""A provider's HTTP response, through a connection whose line is only a list of pieces."""

import asyncio
import gzip
import zlib
from zlib import crc32

import httpx

from bench.fuzz.target import Target, pieces_of
from gateway.upstream.http.connection import Connection
from gateway.upstream.http.decoding import decoded, zstd
from gateway.upstream.network import Exchange

BROKEN = "broken"
_OK = b"HTTP/1.1 200 OK\r\n"
_NEXT = _OK + b"content-length: 4\r\n\r\nnext"
_CODINGS = {b"identity": bytes, b"gzip": gzip.compress, b"deflate": zlib.compress, b"zstd": zstd.compress}


class Line:
    is_open = True
    is_kept = False

    def write(self, data):
        pass

    pause_reading = resume_reading = get_write_buffer_size = lambda self: 0

    def abort(self):
        self.is_open = False


async def read(response):
    try:
        await response.wait_for_head()
        reader, body = decoded(response), b""
        while piece := await reader.read():
            body += piece
    except httpx.ReadError:
        return BROKEN
    return response.status, response.headers, body


async def outcome_of(pieces):
    """The server closes the line after the last piece. If the connection was kept, it first answers once more."""
    connection, line = Connection(), Line()
    connection.connection_made(line)
    connection.when_idle = lambda _: setattr(line, "is_kept", True)
    response, following = connection.send(b"", b"", Exchange(1)), None
    for piece in filter(None, pieces):
        if line.is_open:
            connection.data_received(piece)
    if line.is_open and line.is_kept:
        following = connection.send(b"", b"", Exchange(1))
        connection.data_received(_NEXT)
    connection.connection_lost(None)
    assert following is None or await read(following) == (200, {"content-length": "4"}, b"next")
    return await read(response)


async def check(data):
    # Any bytes as a response.
    assert await outcome_of(pieces_of(data)) == await outcome_of([data])
    # The same bytes as a sound response's body, which must come back whole, and never from a part of it.
    number = crc32(data)
    coding = list(_CODINGS)[number % 4]
    body, head = _CODINGS[coding](data), _OK + b"content-encoding: %b\r\n" % coding
    if number & 4:
        raw = head + b"content-length: %d\r\n\r\n%b" % (len(body), body)
    else:
        chunks = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*filter(None, pieces_of(body)), b"")]
        raw = head + b"transfer-encoding: chunked\r\n\r\n" + b"".join(chunks)
    assert (await outcome_of(pieces_of(raw)))[2] == data
    assert await outcome_of(pieces_of(raw[: number % len(raw)])) is BROKEN


_RESPONSES = [
    _NEXT,
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n",
    b"HTTP/1.0 429 Busy\nretry-after : 1\nx: a\r\n b\n\nwait",
    _OK + b"transfer-encoding: chunked\r\n\r\n1;a=b\r\nh\r\n1 \r\ni\r\n0\r\nx-trailer: 1\r\n\r\n",
    _OK + b"content-encoding: gzip\r\n\r\n" + gzip.compress(b"hi", mtime=0) * 2,
    _OK + b"upgrade: h2\r\nconnection: upgrade\r\ncontent-length: 0\r\n\r\n",
]
TARGETS = {"http": Target(lambda data: asyncio.run(check(data)), _RESPONSES, most_bytes=256)}
