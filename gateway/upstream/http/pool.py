"""Sends requests on connections that it keeps for the next."""

import asyncio
import ssl
import time
from collections.abc import Mapping
from functools import partial
from urllib import request as environment

import httpx

from gateway.config.caches import policy_cache
from gateway.upstream.http.address import Way, address_of
from gateway.upstream.http.connection import Connection
from gateway.upstream.http.decoding import decoded
from gateway.upstream.http.dial import Dialler
from gateway.upstream.network import Exchange, Response

IDLE_TIME = 30.0

_Kind = tuple[Way, ssl.SSLContext | None]  # of connection; one trusted under one authority is not under another


class Pool:
    """No cookies, redirects or retries, and no queue: admission decides how many calls are in flight."""

    def __init__(self) -> None:
        self._address_of = policy_cache(4096)(partial(address_of, proxies=environment.getproxies_environment()))
        self._dialler = Dialler()
        self._open: set[Connection] = set()
        self._idle: dict[_Kind, dict[Connection, float]] = {}  # since when, the oldest first
        self._sweep: asyncio.TimerHandle | None = None

    async def send(
        self, method: str, url: str, headers: Mapping[bytes, bytes], body: bytes, exchange: Exchange
    ) -> Response:
        exchange.connecting = True
        way, opening = self._address_of(url)
        lines = b"\r\n".join([*map(b": ".join, headers.items()), b""])
        if not lines.count(b"\n") == lines.count(b"\r") == len(headers):
            raise ValueError("a header holds a line break")
        length = b"content-length: %d\r\n" % len(body) if body or method == "POST" else b""
        kind = way, exchange.tls
        connection = self._take_idle(kind) or await self._dial(kind, exchange)
        exchange.connecting = False
        response = connection.send(b"%b%b%b%b\r\n" % (method.encode(), opening, lines, length), body, exchange)
        await response.wait_for_head()
        return decoded(response)

    def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        for connection in list(self._open):
            connection.abort()

    def _take_idle(self, kind: _Kind) -> Connection | None:
        """The newest, so that those which a burst left over grow old and go."""
        idle = self._idle.get(kind)
        while idle:
            if not (connection := idle.popitem()[0]).transport.is_closing():
                return connection
        return None

    async def _dial(self, kind: _Kind, exchange: Exchange) -> Connection:
        connection = await self._dialler.dial(kind[0], exchange)
        if connection.transport.is_closing():
            raise httpx.ConnectError("it closed the connection at once")
        connection.when_idle, connection.when_lost = partial(self._keep, kind), partial(self._forget, kind)
        self._open.add(connection)
        return connection

    def _keep(self, kind: _Kind, connection: Connection) -> None:
        self._idle.setdefault(kind, {})[connection] = time.monotonic()
        if self._sweep is None:
            self._sweep = connection.loop.call_later(IDLE_TIME / 10, self._close_stale)

    def _forget(self, kind: _Kind, connection: Connection) -> None:
        self._open.discard(connection)
        self._idle.get(kind, {}).pop(connection, None)

    def _close_stale(self) -> None:
        stale = time.monotonic() - IDLE_TIME
        for idle in self._idle.values():
            for connection in [connection for connection, since in idle.items() if since <= stale]:
                del idle[connection]
                connection.transport.close()
        self._idle = {kind: idle for kind, idle in self._idle.items() if idle}
        self._sweep = asyncio.get_running_loop().call_later(IDLE_TIME / 10, self._close_stale) if self._idle else None
