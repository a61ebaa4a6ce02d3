"""Sends the operations of concurrent calls to one script, in order, as one command."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import orjson
from msgspec import Struct
from redis.asyncio import Connection
from redis.exceptions import NoScriptError

from gateway.state.redis.connection import LagTolerantTimeout

Operation: TypeAlias = Sequence[Any]
# Few are ever sent, so one that takes work to make comes as a function.
Repair: TypeAlias = Operation | Callable[[], Operation | None] | None
Rider: TypeAlias = tuple[Operation, Callable[[Any], None]]  # with what takes its reply

TIMEOUT = 0.9  # from the moment a batch is sent
# An operation that nobody waits for stays this long, to ride with one that somebody does.
_LINGER = 0.004
_LARGEST_BATCH = 500
_MOST_REPAIRS = 20_000


class _QueuedOperation(Struct):
    operation: Operation
    repair: Repair
    reply: asyncio.Future[Any] | None = None
    on_reply: Callable[[Any], None] | None = None  # if nobody waits for `reply`


class ScriptBatcher:
    """An operation is sent at most once. Its `repair` is sent after an outage that may have swallowed it."""

    def __init__(self, script: str, prefix: str, channel: str) -> None:
        self.up = False
        self.rider: Callable[[], Rider | None] = lambda: None  # makes up one more operation as each batch leaves
        self._script = script
        self._sha = hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
        self._arguments = (1, prefix, channel)
        self._pending: deque[_QueuedOperation] = deque()
        self._sent: list[_QueuedOperation] = []
        self._repairs: deque[Operation] = deque(maxlen=_MOST_REPAIRS)
        self._due = asyncio.Event()
        self._linger: asyncio.TimerHandle | None = None

    def post(self, operation: Operation, repair: Repair = None, on_reply: Callable[[Any], None] | None = None) -> None:
        if not self.up:
            self._keep(repair)
            return
        self._pending.append(_QueuedOperation(operation, repair, None, on_reply))
        self.send_soon()

    def send_soon(self) -> None:
        if self._linger is None and self.up:
            self._linger = asyncio.get_running_loop().call_later(_LINGER, self._end_lingering)

    def send_now(self) -> None:
        self._due.set()

    async def request(
        self, operation: Operation, repair: Repair = None, if_abandoned: Callable[[Any], None] | None = None
    ) -> Any:
        """None if Redis is away. If the caller is cancelled, the reply goes to `if_abandoned`."""
        if not self.up:
            return None
        reply = asyncio.get_running_loop().create_future()
        self._pending.append(_QueuedOperation(operation, repair, reply, if_abandoned))
        self._due.set()
        try:
            return await reply
        except asyncio.CancelledError:
            if if_abandoned and reply.done() and not reply.cancelled() and reply.result() is not None:
                if_abandoned(reply.result())
            raise

    def resume(self) -> None:
        self.up = True
        while self._repairs:
            repair = self._repairs.popleft()
            self.post(repair, repair)

    def suspend(self) -> None:
        self.up = False
        for entry in (*self._sent, *self._pending):
            self._keep(entry.repair)
            if entry.reply and not entry.reply.done():
                entry.reply.set_result(None)
        self._sent = []
        self._pending.clear()

    async def pump(self, connection: Connection) -> None:
        """Runs until Redis fails."""
        pending = self._pending
        while True:
            await self._due.wait()
            sent = self._sent = [pending.popleft() for _ in range(min(len(pending), _LARGEST_BATCH))]
            if not pending:
                self._due.clear()
            if rider := self.rider():
                sent.insert(0, _QueuedOperation(rider[0], None, None, rider[1]))
            if not sent:
                continue
            async with LagTolerantTimeout(TIMEOUT):
                replies = await self.exchange(connection, [entry.operation for entry in sent])
            for entry, reply in zip(sent, replies, strict=True):
                if entry.reply and not entry.reply.done():
                    entry.reply.set_result(reply)
                elif entry.on_reply:
                    entry.on_reply(reply)
            self._sent = []

    async def exchange(self, connection: Connection, operations: list[Operation]) -> Any:
        body = orjson.dumps(operations)
        try:
            await connection.send_command("EVALSHA", self._sha, *self._arguments, body)
            return orjson.loads(await connection.read_response())
        except NoScriptError:
            await connection.send_command("EVAL", self._script, *self._arguments, body)
            return orjson.loads(await connection.read_response())

    def _keep(self, repair: Repair) -> None:
        if operation := repair() if callable(repair) else repair:
            self._repairs.append(operation)

    def _end_lingering(self) -> None:
        self._linger = None
        self._due.set()
