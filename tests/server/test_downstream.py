"""What `AsgiDownstream` tells an ASGI server."""

import asyncio

import pytest

from gateway.server import downstream
from gateway.server.downstream import AsgiDownstream


async def test_a_send_that_raises_oserror_is_a_disconnect_and_nothing_more_is_sent():
    sends, disconnects = [], []

    async def send(message):
        sends.append(message["type"])
        if len(sends) > 1:
            raise ConnectionResetError

    client = AsgiDownstream({}, asyncio.Event().wait, send)
    client.on_disconnect(lambda: disconnects.append(True))
    await client.start(200, {})
    await client.write(b"lost")
    await client.finish(b"never sent")
    await client.end_abandoned_response()
    client.close()
    assert (sends, disconnects) == (["http.response.start", "http.response.body"], [True])


async def test_a_stalled_reply_breaks_the_connection_rather_than_looking_whole(monkeypatch):
    async def send(message):
        if message.get("body"):
            await asyncio.Event().wait()

    monkeypatch.setattr(downstream, "WRITE_TIMEOUT", 0.01)
    client = AsgiDownstream({}, None, send)
    await client.respond(200, {}, b"unread")
    with pytest.raises(TimeoutError, match="stopped reading"):
        await client.end_abandoned_response()


async def test_a_header_that_quotes_the_client_cannot_add_a_line():
    messages = asyncio.Queue()
    await AsgiDownstream({}, None, messages.put).start(200, {"x-gateway-dropped": "é\r\nset-cookie: a\n"})
    assert messages.get_nowait()["headers"] == [(b"x-gateway-dropped", b"\\xe9  set-cookie: a")]
