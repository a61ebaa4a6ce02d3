"""Opens connections to the Redis server that takes writes. They never retry or time out by themselves."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.asyncio import Connection, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.config.redis_url import Address
from gateway.state.redis.patience import Patience

CONNECT_TIMEOUT = 2
_SENTINEL_TIMEOUT = 0.5


class Connector:
    def __init__(self, address: Address) -> None:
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
            async with Patience(CONNECT_TIMEOUT):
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
