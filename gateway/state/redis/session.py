"""Keeps a worker connected: one connection for the script, one for notices, a heartbeat, and a way back."""

import asyncio
import logging
import secrets
from contextlib import AsyncExitStack
from typing import Any, Protocol

import orjson
from redis.asyncio import Connection

from gateway.config.urls import RedisAddress
from gateway.state.redis.batcher import TIMEOUT, ScriptBatcher
from gateway.state.redis.connection import CONNECT_TIMEOUT, LagTolerantTimeout, RedisConnector

log = logging.getLogger("gateway.state")

BEAT_EVERY = 2.0
RECONNECT_EVERY = 0.5
WORKER_TTL = 10.0


class RedisListener(Protocol):
    def on_up(self) -> None: ...

    def on_down(self) -> None: ...

    def on_beat(self) -> None: ...

    def on_notice(self, notice: list[Any]) -> None: ...


class RedisSession:
    def __init__(self, address: RedisAddress, script: str, listener: RedisListener, workers: int) -> None:
        self.workers = workers
        prefix = f"{{{address.namespace}}}:"
        # Channels are common to all of a server's databases.
        self._channel = f"{prefix}notices:{address.db}"
        self.batcher = ScriptBatcher(script, prefix, self._channel)
        self._connector = RedisConnector(address)
        self._listener = listener
        self._beat = ("beat", secrets.token_hex(8), WORKER_TTL)
        self._task: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()
        self._alarmed = False
        self._recount_at = 0.0

    async def open(self) -> None:
        self._task = asyncio.create_task(self._run())
        await self._tried.wait()

    async def close(self) -> None:
        task, self._task = self._task, None
        if task is None:
            return
        try:
            await self.batcher.request(("leave", self._beat[1]))
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self._connector.close()

    async def _run(self) -> None:
        while True:
            try:
                await self._serve()
            except Exception as error:
                self._report(error)
            self._tried.set()
            await asyncio.sleep(RECONNECT_EVERY)

    async def _serve(self) -> None:
        async with AsyncExitStack() as stack:
            server = await self._connector.locate()
            commands = await self._connector.connect(server)
            stack.push_async_callback(commands.disconnect, nowait=True)
            notices = await self._connector.connect(server)
            stack.push_async_callback(notices.disconnect, nowait=True)
            async with LagTolerantTimeout(CONNECT_TIMEOUT):
                await notices.send_command("SUBSCRIBE", self._channel)
                await notices.read_response()
                # A write, so that a read-only or full server does not count as being back.
                (workers,) = await self.batcher.exchange(commands, [self._beat])
            if self._alarmed:
                self._alarmed = False
                # The other workers need time to come back and be counted.
                self._recount_at = asyncio.get_running_loop().time() + WORKER_TTL
                log.warning("Redis is back. Limits are shared again.")
            self._count_workers(workers)
            self.batcher.resume()
            stack.callback(self._listener.on_down)
            stack.callback(self.batcher.suspend)
            self._listener.on_up()
            self._tried.set()
            jobs = (
                self.batcher.pump(commands),
                self._listen(notices),
                self._keep_beating(notices),
                self._watch(server),
            )
            tasks = [asyncio.create_task(job) for job in jobs]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
                done.pop().result()
            finally:
                self.batcher.suspend()
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, notices: Connection) -> None:
        while True:
            async with LagTolerantTimeout(3 * BEAT_EVERY + TIMEOUT):
                message = await notices.read_response()
            if message[0] == b"message":
                notice = orjson.loads(message[2])
                if notice[0] == "workers":
                    self._count_workers(notice[1])
                else:
                    self._listener.on_notice(notice)

    async def _keep_beating(self, notices: Connection) -> None:
        while True:
            await asyncio.sleep(BEAT_EVERY)
            # Otherwise a subscription that a firewall dropped would look like a quiet one.
            await notices.send_command("PING")
            before = self.workers
            # A notice that came meanwhile, on the other connection, may be newer than the reply.
            if (workers := await self.batcher.request(self._beat)) and self.workers == before:
                self._count_workers(workers)
            self._listener.on_beat()

    async def _watch(self, server: tuple[str, int]) -> None:
        while True:
            await asyncio.sleep(BEAT_EVERY)
            await self._connector.confirm(server)

    def _count_workers(self, count: int) -> None:
        if count > self.workers or asyncio.get_running_loop().time() >= self._recount_at:
            self.workers = max(1, count)
            self._listener.on_notice(["workers"])

    def _report(self, error: Exception) -> None:
        if not self._alarmed:
            self._alarmed = True
            fields = {"cause": self._cause(error), "workers": self.workers}
            log.error(
                "Redis is unavailable. Calls follow `on_state_outage` until it is back.", extra={"fields": fields}
            )

    def _cause(self, error: Exception) -> str:
        cause = f"{type(error).__name__}: {str(error) or 'no reply in time'}"
        address = self._connector.address
        for login in (address.login, address.sentinel_login):
            if password := login["password"]:
                cause = cause.replace(password, "<secret>")
        return cause[:500]
