"""httpx's transport interface on aiohttp's connection pool, which takes a fraction of the CPU of httpx's own."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any
from urllib import request as environment

import aiohttp
import certifi
import httpx
from aiohttp.connector import Connection
from yarl import URL

# The end of an HTTP body can trail its last event. Waiting for it, off the call's path, saves the connection.
_LINGER = 0.25
_IDLE_CONNECTION = 30
_MAX_HEADER = 64 * 1024
_UNDONE_BY_DECODING = (b"content-encoding", b"content-length", b"transfer-encoding")


@dataclass(slots=True)
class Exchange:
    """What a request and its transport tell each other, as `request.extensions["exchange"]`."""

    connect_timeout: float
    tls: ssl.SSLContext | None = None
    connecting: bool = False  # while true, the provider cannot have seen the request
    finished: bool = False  # the reader has all that it needs
    tokens: tuple[str, ...] = field(default=(), repr=False)  # the short-lived credentials that the request carried


_exchange: ContextVar[Exchange] = ContextVar("exchange")


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        _exchange.get().connecting = False
        return connection


class Pool(httpx.AsyncBaseTransport):
    """No cookies, redirects or retries, and no queue: admission decides how many calls are in flight."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=_Connector(limit=0, keepalive_timeout=_IDLE_CONNECTION),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_line_size=_MAX_HEADER,
            max_field_size=_MAX_HEADER,
        )
        # aiohttp would repeat a GET or a DELETE on a broken connection, and retries belong to the pipeline alone.
        self._session._retry_connection = False
        self._proxies = environment.getproxies_environment()
        self._address_of = lru_cache(1024)(self._work_out_address)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        exchange: Exchange = request.extensions["exchange"]
        exchange.connecting = True
        _exchange.set(exchange)
        url, proxy = self._address_of(str(request.url))
        try:
            response = await self._session.request(
                request.method,
                url,
                headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                data=await request.aread() or None,
                allow_redirects=False,
                proxy=proxy,
                ssl=exchange.tls or (_usual_authorities() if url.scheme == "https" else True),
                timeout=_timeout(exchange.connect_timeout),
            )
        except (aiohttp.ClientError, OSError) as error:
            raise _as_httpx_error(error, exchange) from None
        headers = [(name, value) for name, value in response.raw_headers if name.lower() not in _UNDONE_BY_DECODING]
        return httpx.Response(response.status, headers=headers, stream=_Body(response, exchange))

    async def aclose(self) -> None:
        await self._session.close()

    def _work_out_address(self, address: str) -> tuple[URL, str | None]:
        url = URL(address, encoded=True)
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or environment.proxy_bypass_environment(f"{url.host}:{url.port}", self._proxies):  # type: ignore[attr-defined]
            return url, None
        return url, proxy if "://" in proxy else f"http://{proxy}"


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, exchange: Exchange) -> None:
        self._response = response
        self._exchange = exchange

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            if chunk := await self._response.content.readany():
                return chunk
        # A RuntimeError is aiohttp's word for a connection that it closed between two reads, as over broken framing.
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, RuntimeError) as error:
            raise _as_httpx_error(error, self._exchange) from None
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Never suspends, so a cancellation cannot interrupt it."""
        if self._response.content.is_eof():
            self._response.release()
        elif self._exchange.finished:
            asyncio.get_running_loop().call_later(_LINGER, self._response.close)
        else:
            self._response.close()


def _as_httpx_error(error: Exception, exchange: Exchange) -> httpx.TransportError:
    """Only the kind of fault is kept: aiohttp's own texts hold addresses, and can hold headers."""
    if not exchange.connecting:
        return httpx.ReadError("the connection broke")
    if isinstance(error, TimeoutError):
        return httpx.ConnectTimeout("connecting took too long")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return httpx.ConnectError("its TLS certificate is not trusted")
    if isinstance(error, aiohttp.ClientSSLError):
        return httpx.ConnectError("the TLS handshake failed")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return httpx.ConnectError("its host name does not resolve")
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return httpx.ConnectError("the proxy refused")
    return httpx.ConnectError("the connection was refused")


@lru_cache(64)
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    """The pipeline times everything after connecting."""
    return aiohttp.ClientTimeout(total=None, connect=connect)


@cache
def _usual_authorities() -> ssl.SSLContext:
    """certifi's are added because slim images and macOS builds of Python have none of their own."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


async def load_authorities() -> None:
    """Reads them ahead of the first call, and off the event loop."""
    await asyncio.to_thread(_usual_authorities)
