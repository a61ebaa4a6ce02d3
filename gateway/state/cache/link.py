"""The cache's own connection to Redis. Commands go in order, and nobody waits long for a server that is silent."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeAlias

from redis.asyncio import Connection
from redis.exceptions import NoScriptError, ResponseError

from gateway.config.urls import RedisAddress
from gateway.state.redis.connection import CONNECT_TIMEOUT, LagTolerantTimeout, RedisConnector

log = logging.getLogger("gateway.cache")

Command: TypeAlias = tuple[str | bytes | int, ...]

PATIENCE = 0.5
_GIVE_UP_AFTER = 3.0
_RECONNECT_EVERY = 0.5
_BEAT_EVERY = 1.0
_LARGEST_BATCH = 64
_MOST_WAITING_BYTES = 64 * 2**20
_LEAST_BYTES = 2048  # what any command counts as, which bounds their number too


class _Waiting(NamedTuple):
    command: Command
    size: int
    reply: asyncio.Future[Any]


class Link:
    def __init__(self, address: RedisAddress, script: str, on_beat: Callable[[], Awaitable[None]]) -> None:
        self._connector = RedisConnector(address)
        self._script = script
        self._on_beat = on_beat
        self._task: asyncio.Task[None] | None = None
        self._tried, self._due = asyncio.Event(), asyncio.Event()
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._up = self._slow = self._alarmed = False
        self._refusal_logged = ""

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._run())

    async def open(self) -> None:
        self.start()
        await self._tried.wait()

    async def close(self) -> None:
        if self._task:
            await self.request(("PING",))  # so that the last releases arrive
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._connector.close()

    def post(self, command: Command, size: int = 0) -> asyncio.Future[Any] | None:
        size += _LEAST_BYTES
        if not self._up or self._waiting_bytes + size > _MOST_WAITING_BYTES:
            return None
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(command, size, reply))
        self._waiting_bytes += size
        self._due.set()
        return reply

    async def request(self, command: Command, size: int = 0) -> Any:
        """None if Redis is away, slow or refuses. After one wait in vain, nobody waits until it answers again."""
        if self._slow or (reply := self.post(command, size)) is None:
            return None
        try:
            async with LagTolerantTimeout(PATIENCE):
                return await reply
        except TimeoutError:
            self._slow = bool(self._waiting)
            return None

    async def _run(self) -> None:
        while True:
            try:
                await self._serve()
            except Exception as error:
                if not self._alarmed:
                    self._alarmed = True
                    fields = {"cause": type(error).__name__}  # its text could repeat a password
                    log.error("The cache's Redis is unavailable. Every call is a miss.", extra={"fields": fields})
            self._tried.set()
            await asyncio.sleep(_RECONNECT_EVERY)

    async def _serve(self) -> None:
        server = await self._connector.locate()
        connection = await self._connector.connect(server)
        tasks: list[asyncio.Task[None]] = []
        try:
            async with LagTolerantTimeout(CONNECT_TIMEOUT):
                await connection.send_command("SCRIPT", "LOAD", self._script)
                await connection.read_response()
            if self._alarmed:
                log.warning("The cache's Redis is back.")
            self._up, self._alarmed = True, False
            tasks = [asyncio.create_task(job) for job in (self._pump(connection), self._beat(server))]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
            done.pop().result()
        finally:
            self._up = self._slow = False
            for task in tasks:
                task.cancel()
            while self._waiting:
                self._answer_oldest(None)
            await asyncio.gather(*tasks, return_exceptions=True)
            await connection.disconnect(nowait=True)

    async def _pump(self, connection: Connection) -> None:
        while True:
            await self._due.wait()
            count = min(len(self._waiting), _LARGEST_BATCH)
            async with LagTolerantTimeout(_GIVE_UP_AFTER):
                commands = [self._waiting[place].command for place in range(count)]
                await connection.send_packed_command(connection.pack_commands(commands))
                for _ in commands:
                    self._answer_oldest(await self._read(connection))
            if not self._waiting:
                self._due.clear()
                self._slow = False

    async def _read(self, connection: Connection) -> Any:
        try:
            return await connection.read_response()
        except NoScriptError:
            raise  # connecting again loads it
        except ResponseError as error:
            if (cause := type(error).__name__) != self._refusal_logged:
                self._refusal_logged = cause
                log.warning("The cache's Redis refused a command.", extra={"fields": {"cause": cause}})
            return None

    def _answer_oldest(self, answer: Any) -> None:
        _, size, reply = self._waiting.popleft()
        self._waiting_bytes -= size
        if not reply.done():
            reply.set_result(answer)

    async def _beat(self, server: tuple[str, int]) -> None:
        while True:
            await self._on_beat()
            self._tried.set()
            await asyncio.sleep(_BEAT_EVERY)
            await self._connector.confirm(server)
