"""The httpx transport against scripted servers, on both event loops."""

import asyncio
import gc
import gzip
import random
import socket
import ssl
import struct
import sys
import tracemalloc
import weakref
import zlib
from base64 import b64encode
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import wraps
from inspect import signature
from urllib.parse import quote

import httpx
import pytest
import trustme
import uvloop

from gateway.upstream import connections, transport
from gateway.upstream.transport import MAX_HEADER_BYTES, AiohttpTransport, RequestProgress

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CLOSE = object()
RESET = object()
HALF_CLOSE = object()  # looks the same to the client, but `closed` waits until the client has closed too
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"transfer-encoding: chunked\r\n\r\n"


def whole(body, headers=b""):
    return b"%b%bcontent-length: %d\r\n\r\n%b" % (OK, headers, len(body), body)


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class Site:
    """Servers, and a transport that is made when first used, since it reads the environment."""

    def __init__(self, stack):
        self.heads, self.connections, self.closed = [], 0, asyncio.Event()
        self._stack, self._transport = stack, None

    async def serve(self, *answers, tls=None):
        """Each answer is a list of steps: bytes to write, an event to wait for, or a close. The last is repeated."""
        answers = list(answers)

        async def converse(reader, writer):
            self.connections += 1
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                for step in answers.pop(0) if len(answers) > 1 else answers[0]:
                    if step is CLOSE:
                        return None
                    if step is RESET:
                        return reset(writer)
                    if step is HALF_CLOSE:
                        writer.write_eof()
                        continue
                    if isinstance(step, bytes):
                        writer.write(step)
                    await (writer.drain() if isinstance(step, bytes) else step.wait())

        return await self.listen(converse, tls)

    async def proxy(self, answer=OK + b"\r\n", tls=None, step=65536):
        async def pipe(reader, writer):
            with suppress(OSError), closing(writer):
                while data := await reader.read(step):
                    writer.write(data)
                    await asyncio.sleep(0)

        async def tunnel(reader, writer):
            self.heads.append(await reader.readuntil(b"\r\n\r\n"))
            far = await asyncio.open_connection("127.0.0.1", int(self.heads[-1].split()[1].rpartition(b":")[2]))
            writer.write(answer)
            await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer))

        return await self.listen(tunnel, tls)

    async def listen(self, handle, tls):
        async def guarded(reader, writer):
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError), closing(writer):
                await handle(reader, writer)
            self.closed.set()

        server = await asyncio.start_server(guarded, "127.0.0.1", 0, ssl=tls)
        self._stack.callback(server.close)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def send(self, url, tls=None, headers=None, method="POST", body=b"", progress=None, connect=30):
        self._transport = self._transport or await self._stack.enter_async_context(AiohttpTransport())
        extensions = {"timeout": {"connect": connect}, "ssl_context": tls, "progress": progress}
        request = httpx.Request(method, url, headers=headers, content=body, extensions=extensions)
        response = await self._transport.handle_async_request(request)
        self._stack.push_async_callback(response.aclose)
        return response

    async def get(self, *arguments, **options):
        async with aclosing(await self.send(*arguments, **options)) as response:
            return await response.aread()


def on_both_loops(test):
    @wraps(test)
    def run(**arguments):
        async def main():
            async with AsyncExitStack() as stack, asyncio.timeout(60):
                await test(Site(stack), **arguments)

        asyncio.run(main())
        uvloop.run(main())

    run.__signature__ = signature(test).replace(parameters=list(signature(test).parameters.values())[1:])
    return run


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def certified(name="127.0.0.1"):
    """A server's context, and a client's that trusts it."""
    authority, server, client = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert(name).configure_cert(server)
    authority.configure_trust(client)
    return server, client


@on_both_loops
async def test_a_request_has_only_what_it_was_given(site):
    url = await site.serve([whole(b"hi", b"Set-Cookie: a=b \r\n")])
    assert (await site.send(url)).headers == {"set-cookie": "a=b", "content-length": "2"}
    await site.get(f"{url}/a b%2F%3A?q=é", headers={b"x-key": b"k"})
    host = url.removeprefix("http://").encode()
    assert site.heads[1].lower().split(b"\r\n")[1:] == [b"host: " + host, b"content-length: 0", b"x-key: k", b"", b""]
    assert site.heads[1].startswith(b"POST /a%20b%2F%3A?q=%C3%A9 HTTP/1.1\r\n")


@on_both_loops
async def test_a_pooled_connection_does_not_keep_the_request_that_opened_it(site):
    async with AiohttpTransport() as own:
        request = httpx.Request("POST", await site.serve([whole(b"hi")]), content=b"body")
        await (await own.handle_async_request(request)).aread()
        request = weakref.ref(request)
        await asyncio.sleep(0)
        gc.collect()
        assert request() is None


@on_both_loops
async def test_a_redirect_is_not_followed(site):
    url = await site.serve([b"HTTP/1.1 307 Moved\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n"])
    assert ((await site.send(url)).status_code, len(site.heads)) == (307, 1)


@pytest.mark.parametrize("headers", [{}, {"content-length": "6"}], ids=["chunked", "counted"])
@on_both_loops
async def test_a_request_body_is_sent_as_it_is_produced(site, headers):
    first_came = asyncio.Event()

    async def pieces():
        yield b"one"
        await first_came.wait()
        yield b"two"

    async def echo(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        body = await reader.readuntil(b"one")
        first_came.set()
        writer.write(whole(body + await reader.readuntil(b"two" if headers else b"0\r\n\r\n")))

    echoed = await site.get(await site.listen(echo, None), headers=headers, body=pieces())
    assert echoed == (b"onetwo" if headers else b"3\r\none\r\n3\r\ntwo\r\n0\r\n\r\n")


@pytest.mark.parametrize("ending", [CLOSE, RESET], ids=["closed", "reset"])
@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_a_dozen_stale_connections_cost_one_resend(site, monkeypatch, secure, ending):
    monkeypatch.setattr(transport, "_STALE_MARGIN_SECONDS", 60)
    monkeypatch.setattr(transport, "_MAX_STALE_SECONDS", 60)
    server, client = certified() if secure else (None, None)
    all_open = asyncio.Barrier(12)
    url = await site.serve(*[[all_open, whole(b"old")]] * 12, [ending], [whole(b"new")], tls=server)
    assert await asyncio.gather(*(site.get(url, client) for _ in range(12))) == [b"old"] * 12
    assert [await site.get(url, client) for _ in range(3)] == [b"new"] * 3
    assert (len(site.heads), site.connections) == (12 + 1 + 3, 13)


class Pause:
    async def wait(self):
        await asyncio.sleep(1.1)


async def streamed():
    yield b""


@pytest.mark.parametrize(
    ("answers", "body", "requests"),
    [
        ([[Pause(), RESET]], bytes, 1),
        ([[OK + b"content-le", CLOSE]], bytes, 1),
        ([[CHUNKED, CLOSE]], bytes, 1),
        ([[RESET]], streamed, 1),
        ([[RESET], [RESET]], bytes, 2),
    ],
    ids=["after working on it", "within the head", "within the body", "a streamed body", "on the new connection too"],
)
@on_both_loops
async def test_a_request_that_a_server_may_have_taken_is_not_sent_again(site, monkeypatch, answers, body, requests):
    monkeypatch.setattr(transport, "_STALE_MARGIN_SECONDS", 60)
    url, progress = await site.serve([whole(b"hi")], *answers, [whole(b"again")]), RequestProgress()
    await site.get(url)
    with pytest.raises(httpx.ReadError):
        await site.get(url, body=body(), progress=progress)
    assert progress.may_have_arrived and len(site.heads) == 1 + requests


@pytest.mark.parametrize("value", [b"a\r\nb: c", b"a\nb", b"a\rb"])
@on_both_loops
async def test_a_header_cannot_add_another(site, value):
    with pytest.raises(ValueError, match=r"(?i)newline|control character"):
        await site.send(await site.serve([whole(b"")]), headers={b"x": value})
    assert not site.heads


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        ([whole(b"hi")], 1),
        ([CHUNKED + b"1\r\nh\r\n1 \r\ni\r\n0\r\nx-trailer: 1\r\n\r\n"], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n", whole(b"hi")], 1),
        ([b"HTTP/1.1 200 OK\ncontent-length: 2\n\nhi"], 1),
        ([whole(b"hi", b"set-cookie: a=b\x01c\r\n")], 1),  # as some firewalls add
        ([OK + b"content-length : 2\r\n\r\nhi"], 1),
        ([whole(b"hi", b"connection: close\r\n")], 3),
        ([b"HTTP/1.0 200 OK\r\n\r\nhi", CLOSE], 3),
        ([whole(b"hi") + whole(b"somebody else's")], 3),
        ([whole(b"hi") + b"HTTP/1.1 2"], 1),
        ([b"HTTP/1.1 199 Soon\r\ncontent-length: 2\r\n\r\nno" + whole(b"hi")], 1),
    ],
)
@on_both_loops
async def test_a_connection_is_used_again_only_after_a_clean_end(site, answer, connections):
    url = await site.serve(answer)
    assert [await site.get(url) for _ in range(3)] == [b"hi"] * 3
    assert site.connections == connections


@pytest.mark.parametrize("later", [whole(b"unasked"), HALF_CLOSE])
@on_both_loops
async def test_an_idle_connection_that_speaks_or_closes_is_dropped(site, later):
    go_on = asyncio.Event()
    url = await site.serve([whole(b"one"), go_on, later], [whole(b"two")])
    assert await site.get(url) == b"one"
    go_on.set()
    await asyncio.sleep(0.05)
    assert (await site.get(url), site.connections) == (b"two", 2)


@on_both_loops
async def test_an_idle_connection_is_closed_in_time(site, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_TIMEOUT", 0.05)
    url = await site.serve([whole(b"hi")])
    await site.get(url)
    await site.closed.wait()
    assert (await site.get(url), site.connections) == (b"hi", 2)


@pytest.mark.parametrize(
    "answer",
    [
        [CLOSE],
        [b"not HTTP\r\n\r\n"],
        [OK + b"content-le", CLOSE],
        [whole(b"hello")[:-1], CLOSE],
        [CHUNKED + b"2\r\nhi\r\n", CLOSE],
        [CHUNKED + b"2\r\nhi\r\nno length\r\n"],
        [OK + b"content-length: 2\r\ncontent-length: 3\r\n\r\nhi!"],
        [OK + b"content-length: 2\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"],
        [OK + b"x: " + b"y" * 2 * MAX_HEADER_BYTES],
        [b"HTTP/1.1 100 Continue\r\n\r\n" * 1000, CLOSE],
        [CHUNKED + b"0\r\nx: " + b"y" * 3 * MAX_HEADER_BYTES],
        [whole(b"not gzip", b"content-encoding: gzip\r\n")],
        [whole(b"hi") + b"garbage"],
        [OK + b"content-length : 3\r\n\r\nhi", CLOSE],
        [OK + b"transfer-encoding :\r\n chunked\r\n\r\n2\r\nhi\r\n", CLOSE],
        [OK + b"x: a\r\n b\r\ncontent-length: 3\r\n\r\nhi", CLOSE],
    ],
    ids=lambda answer: repr(answer[0])[:70] if answer[0] is not CLOSE else "nothing",
)
@on_both_loops
async def test_a_broken_response_is_an_error_and_never_a_short_one(site, answer):
    progress = RequestProgress()
    with pytest.raises(httpx.ReadError):
        await site.get(await site.serve(answer), progress=progress)
    assert progress.may_have_arrived


@on_both_loops
async def test_what_came_before_a_break_is_still_read(site):
    response = await site.send(await site.serve([CHUNKED + b"2\r\nhi\r\n", CLOSE]))
    await site.closed.wait()
    await asyncio.sleep(0.03)
    pieces = response.aiter_bytes()
    assert await anext(pieces) == b"hi"
    with pytest.raises(httpx.ReadError):
        await anext(pieces)


@pytest.mark.parametrize("is_reading", [True, False])
@on_both_loops
async def test_a_malformed_chunk_ends_the_body_without_waiting_for_a_timeout(site, is_reading):
    go_on = asyncio.Event()
    response = await site.send(await site.serve([CHUNKED + b"2\r\nhi\r\n", go_on, b"2\r\nho\r\nzz\r\n"]))
    go_on.set()
    if not is_reading:
        await site.closed.wait()
    received = bytearray()
    with pytest.raises(httpx.ReadError):
        async for piece in response.aiter_bytes():
            received += piece
    assert received == b"hiho"


@on_both_loops
async def test_a_connection_is_kept_if_only_the_end_of_the_body_was_still_to_come(site, monkeypatch):
    monkeypatch.setattr(transport, "_LINGER_SECONDS", 60)
    go_on, progress = asyncio.Event(), RequestProgress(is_answer_complete=True)
    url = await site.serve([CHUNKED + b"2\r\nhi\r\n", go_on, b"0\r\n\r\n"], [whole(b"next")])
    await (await site.send(url, progress=progress)).aclose()
    go_on.set()
    await asyncio.sleep(0.05)
    assert (await site.get(url), site.connections) == (b"next", 1)


@on_both_loops
async def test_giving_up_closes_the_connection(site):
    url = await site.serve([], [CHUNKED])
    waiting = asyncio.create_task(site.send(url))
    while not site.heads:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    waiting.cancel()
    await site.closed.wait()
    site.closed.clear()
    await (await site.send(url)).aclose()
    await site.closed.wait()
    assert site.connections == 2


@on_both_loops
async def test_closing_a_response_late_leaves_the_next_one_alone(site):
    go_on = asyncio.Event()
    url = await site.serve([whole(b"one")], [CHUNKED, go_on, b"3\r\ntwo\r\n0\r\n\r\n"])
    first, second = await site.send(url), await site.send(url)
    assert await first.aread() == b"one"
    await first.aclose()
    go_on.set()
    assert (await second.aread(), site.connections) == (b"two", 1)


@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_a_slow_reader_holds_the_sender_back(site, secure):
    server, client = certified() if secure else (None, None)
    url = await site.serve([whole(b"x" * 20_000_000)], [whole(b"hi")], tls=server)
    response, sizes = await site.send(url, client), []
    await asyncio.sleep(0.2)
    async for piece in response.aiter_bytes():
        sizes.append(len(piece))
    assert sum(sizes) == 20_000_000 and sizes[0] < 10_000_000
    assert (await site.get(url, client), site.connections) == (b"hi", 1)


@on_both_loops
async def test_a_slow_reader_gets_all_of_a_compressed_body_that_came_before_the_server_hung_up(site):
    text = b"x" * 20_000_000
    response = await site.send(await site.serve([whole(gzip.compress(text), b"content-encoding: gzip\r\n"), CLOSE]))
    await site.closed.wait()
    await asyncio.sleep(0.03)
    assert await response.aread() == text


@pytest.mark.parametrize("head", [OK + b"\r\n", OK + b"content-length: 400000\r\n\r\n"], ids=["to the end", "counted"])
@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_a_slow_reader_gets_all_that_came_before_the_server_hung_up(site, secure, head):
    server, client = certified() if secure else (None, None)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for piece in (head + b"x" * 300_000, b"y" * 100_000):
            writer.write(piece)
            await asyncio.sleep(0.03)
        writer.transport.abort()

    response, size = await site.send(await site.listen(answer, server), client), 0
    await site.closed.wait()
    await asyncio.sleep(0.03)
    async for piece in response.aiter_bytes():
        size += len(piece)
    assert size == 400_000


@on_both_loops
async def test_tls_records_may_come_in_any_pieces(site, monkeypatch):
    server, client = certified()
    url = await site.serve([whole(b"x" * 3000)], tls=server)
    monkeypatch.setenv("HTTPS_PROXY", await site.proxy(step=3))
    assert [await site.get(url, client) for _ in range(2)] == [b"x" * 3000] * 2


@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_a_large_request_arrives_whole_and_is_never_encrypted_all_at_once(site, secure):
    server, client = certified() if secure else (None, None)
    body, go_on = random.Random(0).randbytes(1001) * 32_000, asyncio.Event()

    async def digest(reader, writer):
        site.connections += 1
        while await reader.readuntil(b"\r\n\r\n") and await go_on.wait():
            writer.write(whole(b"%d" % zlib.crc32(await reader.readexactly(len(body)))))

    url = await site.listen(digest, server)
    tracemalloc.start()
    try:
        first = asyncio.create_task(site.get(url, client, method="POST", body=body))
        await asyncio.sleep(0.2)
        assert tracemalloc.get_traced_memory()[1] < len(body) * 0.7
    finally:
        tracemalloc.stop()
    go_on.set()
    assert await first == await site.get(url, client, body=body) == b"%d" % zlib.crc32(body)
    assert site.connections == 1


@pytest.mark.parametrize(("status", "size"), [(b"200", 30_000_000), (b"413", 4_000_000)])
@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_no_request_queues_behind_one_that_was_answered_before_it_was_read(site, secure, status, size):
    server, client = certified() if secure else (None, None)
    url = await site.serve([whole(b"early").replace(b"200", status), asyncio.Event()], [whole(b"hi")], tls=server)
    assert await site.get(url, client, body=b"x" * size) == b"early"
    assert await asyncio.wait_for(site.get(url, client), 10) == b"hi"


@on_both_loops
async def test_closing_a_finished_response_leaves_the_next_request_on_its_connection_alone(site):
    go_on, refusal = asyncio.Event(), whole(b"no").replace(b"200", b"400")
    url = await site.serve([whole(b"hi")], [refusal[:-2], go_on, refusal[-2:], asyncio.Event()])
    first = await site.send(url)
    second = await site.send(url, body=b"x" * 300_000)
    await first.aclose()
    go_on.set()
    assert (await second.aread(), site.connections) == (b"no", 1)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        (b"gzip", gzip.compress),
        (b"GZIP", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:])),
        (b"deflate", zlib.compress),
        (b"deflate", lambda data: zlib.compress(data, wbits=-15)),
        (b"zstd", lambda data: zstd.compress(data[:-5]) + zstd.compress(data[-5:])),
    ],
)
@on_both_loops
async def test_a_compressed_body_is_inflated_in_small_steps(site, encoding, compress):
    text = b"0123456789abcdef" * 2**18
    url = await site.serve([whole(compress(text), b"content-encoding: %b\r\n" % encoding)])
    assert await site.get(url) == text
    assert len(await anext((await site.send(url)).aiter_bytes())) <= len(text) / 4


@on_both_loops
async def test_trust_in_a_server_is_not_lent_to_another_request(site):
    server, client = certified()
    url = await site.serve([whole(b"hi")], tls=server)
    assert await site.get(url, client) == b"hi"
    with pytest.raises(httpx.ConnectError, match="not trusted"):
        await site.get(url)


@on_both_loops
async def test_faults_before_the_request_say_what_they_were(site):
    server, client = certified("other.invalid")
    silent = socket.create_server(("127.0.0.1", 0))
    unheard = socket.socket()
    unheard.bind(("127.0.0.1", 0))

    async def hang_up(reader, writer):
        await reader.read(1)

    faults = {
        await site.serve([whole(b"")], tls=server): "not trusted",
        (await site.listen(hang_up, None)).replace("http", "https"): "handshake failed",
        f"http://127.0.0.1:{unheard.getsockname()[1]}": "refused",
        f"https://127.0.0.1:{silent.getsockname()[1]}": "too long",
        "ftp://127.0.0.1": "not an http",
    }
    with silent, unheard:
        for url, fault in faults.items():
            progress = RequestProgress(may_have_arrived=True)
            with pytest.raises((httpx.ConnectError, httpx.ConnectTimeout), match=fault):
                await site.get(url, client, progress=progress, connect=0.05 if fault == "too long" else 30)
            assert not progress.may_have_arrived


async def test_a_burst_shares_one_look_up_and_passes_over_a_dead_address(monkeypatch):
    asked = []

    def look_up(host, port, *_):
        asked.append(host)
        if len(asked) == 1:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, port)) for ip in ("127.0.0.2", "127.0.0.1")]

    async with AsyncExitStack() as stack:
        url = (await (site := Site(stack)).serve([whole(b"hi")])).replace("127.0.0.1", "provider.invalid")
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        with pytest.raises(httpx.ConnectError, match="does not resolve"):
            await site.get(url)
        assert await asyncio.gather(*(site.get(url) for _ in range(8))) == [b"hi"] * 8
    assert asked == ["provider.invalid"] * 2


@pytest.mark.parametrize("answer", [OK + b"\r\n", whole(b""), b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n"])
@pytest.mark.parametrize("secure", [False, True])
@on_both_loops
async def test_a_proxy_gets_its_login_and_sees_nothing_inside_the_tunnel(site, monkeypatch, answer, secure):
    server, client = certified()
    url, proxy = await site.serve([whole(b"hi")], tls=server), await site.proxy(answer, server if secure else None)
    monkeypatch.setenv("HTTPS_PROXY", proxy.replace("://", "://me:p%40ss@"))
    for _ in range(2):
        assert await site.get(url, client, {b"x-key": b"k"}) == b"hi"
    connect, first, second = site.heads
    assert connect.startswith(b"CONNECT 127.0.0.1:") and b"Proxy-Authorization: Basic bWU6cEBzcw==" in connect
    assert first == second and b"x-key" in first and b"proxy-" not in first.lower() and b"x-key" not in connect


@pytest.mark.parametrize("password", ["päss", "p€ss"])
@on_both_loops
async def test_a_proxys_login_is_sent_as_utf_8(site, monkeypatch, password):
    proxy = await site.serve([whole(b"hi")])
    monkeypatch.setenv("HTTP_PROXY", proxy.replace("://", f"://me:{quote(password)}@"))
    assert await site.get(proxy) == b"hi"
    assert b"Proxy-Authorization: Basic " + b64encode(f"me:{password}".encode()) in site.heads[0]


@on_both_loops
async def test_a_tunnel_is_verified_and_a_proxys_refusal_is_named(site, monkeypatch):
    url = await site.serve([whole(b"hi")], tls=certified()[0])
    monkeypatch.setenv("HTTPS_PROXY", await site.proxy())
    with pytest.raises(httpx.ConnectError, match="not trusted"):
        await site.get(url)
    monkeypatch.setenv("HTTPS_PROXY", await site.serve([b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n"]))
    async with AsyncExitStack() as stack:
        with pytest.raises(httpx.ConnectError, match="the proxy refused"):
            await Site(stack).get(url)
