"""Opens connections to the Redis server that takes writes. They never retry or time out by themselves.

A timeout that does not blame Redis for a stall of this worker's event loop.
"""

import asyncio
from contextlib import suppress
from typing import Any

from redis.asyncio import Connection, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.config.urls import RedisAddress

CONNECT_TIMEOUT = 2
_SENTINEL_TIMEOUT = 0.5


class RedisConnector:
    def __init__(self, address: RedisAddress) -> None:
        self.address = address
        self._sentinel: Any = None
        if address.service:
            tls = {} if address.tls is None else {"ssl": True, **address.tls}
            timeouts = {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
            options = {**_plain(), **address.sentinel_login, **tls, **timeouts}
            self._sentinel = Sentinel(list(address.hosts), sentinel_kwargs=options)

    async def locate(self) -> tuple[str, int]:
        if self._sentinel is None:
            return self.address.hosts[0]
        try:
            host, port = await self._sentinel.discover_master(self.address.service)
        finally:
            # The client sends under `wait_for`, which on Python 3.11 can swallow a cancellation. Whoever cancelled
            # this task would then wait for it for good, and never reconnect.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
        return host, port

    async def confirm(self, server: tuple[str, int]) -> None:
        """A server that the sentinels have replaced goes on taking writes until they can reach it."""
        current = server
        with suppress(RedisError, OSError):  # losing the sentinels alone is no outage
            current = await self.locate()
        if current != server:
            raise ConnectionError("Sentinel has named another server.")

    async def connect(self, server: tuple[str, int]) -> Connection:
        address = self.address
        options = {**_plain(), **address.login, "host": server[0], "port": server[1], "db": address.db}
        options |= {"socket_timeout": None, "socket_connect_timeout": CONNECT_TIMEOUT, "client_name": "gateway"}
        connection = Connection(**options) if address.tls is None else SSLConnection(**options, **address.tls)
        try:
            async with LagTolerantTimeout(CONNECT_TIMEOUT):
                if isinstance(connection, SSLConnection):
                    # Loading certificate authorities takes tens of milliseconds.
                    await asyncio.to_thread(connection.ssl_context.get)
                await connection.connect()  # type: ignore[no-untyped-call]
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        return connection

    async def close(self) -> None:
        for client in self._sentinel.sentinels if self._sentinel else ():
            await client.aclose()


def _plain() -> dict[str, Any]:
    # A script that is sent twice takes twice.
    return {"protocol": 2, "retry": Retry(NoBackoff(), 0)}


# The wait ends in short steps. Each is a turn of the loop, in which a reply that has arrived can be read.
_STEPS, _STEP = 4, 0.02


class LagTolerantTimeout:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        due = self._loop.time() + self._seconds - _STEPS * _STEP
        self._timer = self._loop.call_at(due, self._make_up_for_lag, due)

    async def __aexit__(self, *error: object) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*error)  # type: ignore[arg-type]

    def _make_up_for_lag(self, due: float) -> None:
        lag = min(max(0, self._loop.time() - due), self._seconds)
        self._timer = self._loop.call_later(lag + _STEP, self._step, _STEPS - 1)

    def _step(self, left: int) -> None:
        if left:
            self._timer = self._loop.call_later(_STEP, self._step, left - 1)
        else:
            self._timeout.reschedule(self._loop.time())
