"""A response while it comes in over a connection."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

import httpx

from gateway.upstream.network import Exchange, Response

if TYPE_CHECKING:
    from gateway.upstream.http.connection import Connection

_READ_AHEAD = 256 * 1024
# The end of an HTTP body can trail its last event. Waiting for it, off the call's path, saves the connection.
_LINGER = 0.25


class Incoming(Response):
    __slots__ = ("_connection", "_exchange", "_take", "_unread", "_waiter", "headers", "is_whole", "pieces", "status")

    _waiter: asyncio.Future[None]

    def __init__(self, connection: "Connection", exchange: Exchange) -> None:
        self.status = 0  # until the head has come
        self.is_whole = False
        self.pieces: list[bytes] = []
        self._unread = 0
        self._connection: Connection | None = connection  # until no more will come
        self._exchange = exchange
        self._take: Callable[[bytes], bool] | None = None
        self._waiter = connection.loop.create_future()

    async def wait_for_head(self) -> None:
        try:
            await self._waiter
            while not self.status:
                await self._news()
        except BaseException:
            await self.aclose()
            raise

    async def read(self) -> bytes:
        while not self.pieces:
            if self.is_whole:
                return b""
            await self._news()
        if self._unread > _READ_AHEAD and self._connection:
            self._connection.transport.resume_reading()
        data, self.pieces, self._unread = b"".join(self.pieces), [], 0
        return data

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        """`take` is called as bytes arrive, since waking a task for each would cost more than relaying them."""
        while self.pieces or self._connection is None:
            if not (piece := await self.read()) or not take(piece):
                return bool(piece)
        self._take = take
        try:
            await self._news()
            wants_more = self._take is not None
        finally:
            self._take = None
        return await super().push(take) if wants_more else True

    async def aclose(self) -> None:
        if self._connection and self._exchange.finished:
            self._connection.loop.call_later(_LINGER, self._hang_up)
        elif self._connection:
            self._hang_up()

    def on_progress(self, size: int) -> None:
        """The connection has read this many bytes, and the response goes on."""
        assert self._connection
        if self._take is None or self._waiter.done():
            self._wake()
            self._unread += size if self.pieces else 0
            if self._unread > _READ_AHEAD:
                self._connection.transport.pause_reading()
        elif self.pieces:
            data, self.pieces = b"".join(self.pieces), []
            try:
                if not self._take(data):
                    self._take = None
                    self._wake()
            except Exception as error:
                self._waiter.set_exception(error)

    def on_end(self) -> None:
        if self._unread > _READ_AHEAD and self._connection:
            self._connection.transport.resume_reading()
        self._connection = None
        self._wake()

    def _wake(self) -> None:
        if not self._waiter.done():
            self._waiter.set_result(None)

    def _news(self) -> asyncio.Future[None]:
        if self._connection is None:
            raise httpx.ReadError("the connection broke")
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.abort()
