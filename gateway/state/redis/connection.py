"""Connects to the Redis server that takes writes, directly or through Sentinel, and reconnects after a failure."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from redis.asyncio import Redis, Sentinel, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from gateway.config.urls import RedisAddress

CONNECT_TIMEOUT = 2
RECONNECT_EVERY = 0.5
FAILOVER_CHECK_EVERY = 2.0
_SENTINEL_TIMEOUT = 0.5
_FINAL_STEPS, _FINAL_STEP = 4, 0.02  # the short waits with which a `LagTolerantTimeout` ends


class RedisConnector:
    """Makes redis-py clients for an address. Their commands are never retried, and have no timeout of their own."""

    def __init__(self, address: RedisAddress) -> None:
        self.address = address
        # A script that was sent twice would reserve twice.
        self._options: dict[str, Any] = {"protocol": 2, "retry": Retry(NoBackoff(), 0)}
        if address.tls is not None:
            self._options |= {"ssl": True, **address.tls}
        self._server = address.hosts[0]  # of the latest client
        self._sentinel: Any = None
        if address.service:
            timeouts = {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
            options = self._options | address.sentinel_login | timeouts
            self._sentinel = Sentinel(list(address.hosts), sentinel_kwargs=options)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Redis]:
        """Yield a client that is connected to the server that takes writes."""
        address = self.address
        if address.tls is not None:
            # Loading certificates blocks for tens of milliseconds. redis-py reuses a context as long as one is kept.
            self._tls_context = await asyncio.to_thread(SSLConnection(**address.tls).ssl_context.get)
        host, port = self._server = await self.locate()
        client = Redis(
            host=host,
            port=port,
            db=address.db,
            client_name="gateway",
            socket_timeout=None,
            socket_connect_timeout=CONNECT_TIMEOUT,
            **address.login,
            **self._options,
        )
        try:
            async with LagTolerantTimeout(CONNECT_TIMEOUT):
                await client.ping()
            yield client
        finally:
            with suppress(RedisError, OSError):
                await client.aclose()

    async def locate(self) -> tuple[str, int]:
        """Return the host and port of the server that takes writes."""
        if self._sentinel is None:
            return self.address.hosts[0]
        try:
            host, port = await self._sentinel.discover_master(self.address.service)
        finally:
            # redis-py sends under `wait_for`, which on Python 3.11 can swallow a cancellation. Whoever cancelled this
            # task would then wait for it forever.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
        return host, port

    async def watch_for_failover(self) -> None:
        """Raise ConnectionError once the sentinels name another server, since the old one may still take writes."""
        current = self._server
        while current == self._server:
            await asyncio.sleep(FAILOVER_CHECK_EVERY)
            with suppress(RedisError, OSError):  # Losing only the sentinels is no outage.
                current = await self.locate()
        raise ConnectionError("Sentinel has named another server.")

    async def aclose(self) -> None:
        for client in self._sentinel.sentinels if self._sentinel else ():
            await client.aclose()


class RedisConnection:
    """A background task that runs `serve` with a connected client, and starts over whenever that raises.

    `serve` prepares the connection, calls `note_up`, and then awaits `run_until_failure`. `on_outage` is called once
    for each outage, with a cause that is safe to log.
    """

    def __init__(
        self, address: RedisAddress, serve: Callable[[Redis], Awaitable[None]], on_outage: Callable[[str], None]
    ) -> None:
        self._connector = RedisConnector(address)
        self._serve = serve
        self._on_outage = on_outage
        self._task: asyncio.Task[None] | None = None
        self._has_tried = asyncio.Event()
        self._is_in_outage = False

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._keep_connected())

    async def open(self) -> None:
        """Start, and wait until the first try to connect has succeeded or failed."""
        self.start()
        await self._has_tried.wait()

    async def close(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()
            await asyncio.wait([task])
        await self._connector.aclose()

    def note_up(self) -> bool:
        """Note that the connection works, and return whether that ends an outage."""
        was_in_outage, self._is_in_outage = self._is_in_outage, False
        self._has_tried.set()
        return was_in_outage

    async def run_until_failure(self, *jobs: Coroutine[Any, Any, None]) -> None:
        """Run the jobs together until one raises or the server is replaced. Then cancel the others, and raise."""
        tasks = [asyncio.create_task(job) for job in (*jobs, self._connector.watch_for_failover())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_connected(self) -> None:
        while self._task:
            try:
                async with self._connector.connect() as client:
                    await self._serve(client)
            except Exception as error:
                if not self._is_in_outage:
                    self._is_in_outage = True
                    self._on_outage(self._describe(error))
            self._has_tried.set()
            await asyncio.sleep(RECONNECT_EVERY)

    def _describe(self, error: Exception) -> str:
        cause = f"{type(error).__name__}: {str(error) or 'no reply in time'}"
        address = self._connector.address
        for login in (address.login, address.sentinel_login):
            if password := login["password"]:
                cause = cause.replace(password, "<secret>")
        return cause[:500]


class LagTolerantTimeout:
    """Like `asyncio.timeout`, but it does not blame Redis for a stall of this worker's event loop.

    If the loop is late in reaching the deadline, the wait is extended by that lag, up to `seconds`. It then ends in a
    few short steps, each of which lets the event loop read a reply that has already arrived.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        due = self._loop.time() + self._seconds - _FINAL_STEPS * _FINAL_STEP
        self._timer = self._loop.call_at(due, self._make_up_for_lag, due)

    async def __aexit__(self, *error: object) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*error)  # type: ignore[arg-type]

    def _make_up_for_lag(self, due: float) -> None:
        lag = min(max(0, self._loop.time() - due), self._seconds)
        self._timer = self._loop.call_later(lag + _FINAL_STEP, self._step, _FINAL_STEPS - 1)

    def _step(self, steps_left: int) -> None:
        if steps_left:
            self._timer = self._loop.call_later(_FINAL_STEP, self._step, steps_left - 1)
        else:
            self._timeout.reschedule(self._loop.time())
