"""A provider that takes as little CPU as it can, so that the relay in front of it is what is measured."""

import asyncio
import sys

import httptools
import orjson
import uvloop

CHUNKS = 100
_HEAD = {"id": "chatcmpl-bench", "created": 1, "model": "bench"}
_USAGE = {"prompt_tokens": 250, "completion_tokens": CHUNKS, "total_tokens": 250 + CHUNKS}


def _whole():
    choice = {"index": 0, "message": {"role": "assistant", "content": "word " * CHUNKS}, "finish_reason": "stop"}
    body = orjson.dumps({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": _USAGE})
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)


def _event(choices, **more):
    return b"data: %b\n\n" % orjson.dumps({**_HEAD, "object": "chat.completion.chunk", "choices": choices, **more})


def _framed(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


WHOLE = _whole()
OPENING = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
CHUNK = _framed(_event([{"index": 0, "delta": {"content": "word "}, "finish_reason": None}]))
_FINISH = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}]) + _event([], usage=_USAGE)
ENDING = _framed(_FINISH + b"data: [DONE]\n\n") + _framed(b"")


class Connection(asyncio.Protocol):
    def __init__(self, gap):
        self.gap, self.parser, self.body = gap, httptools.HttpRequestParser(self), bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        streamed = b'"stream":true' in self.body
        self.body.clear()
        self.transport.write(OPENING if streamed else WHOLE)
        if streamed:
            self.send_chunks(CHUNKS)

    def send_chunks(self, left):
        if not self.transport.is_closing():
            self.transport.write(CHUNK if left else ENDING)
            if left:
                asyncio.get_running_loop().call_later(self.gap, self.send_chunks, left - 1)


async def serve(port, gap):
    server = await asyncio.get_running_loop().create_server(lambda: Connection(gap), "127.0.0.1", port, backlog=8192)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2])))
