"""What the gateway needs of an HTTP client. Faults are httpx's: ConnectError, ConnectTimeout and ReadError."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Protocol

import httpx
import msgspec


class LocalConnectError(httpx.ConnectError):
    """No connection could be opened for a reason within this worker, which says nothing about the provider."""


class Exchange(msgspec.Struct, gc=False):
    """What a request and its network tell each other."""

    connect_timeout: float
    tls: ssl.SSLContext | None = None
    connecting: bool = True  # while true, the provider cannot have seen the request
    finished: bool = False  # the reader has all that it needs
    tokens: tuple[str, ...] = ()  # the short-lived credentials that the request carried

    def __repr__(self) -> str:
        return "Exchange(…)"


class Response(ABC):
    __slots__ = ()

    status: int
    headers: dict[str, str]  # names are in lower case

    @abstractmethod
    async def read(self) -> bytes:
        """The next piece of the body, decompressed. Empty at the end."""

    @abstractmethod
    async def aclose(self) -> None:
        """Never suspends, so a cancellation cannot interrupt it."""

    async def push(self, take: Callable[[bytes], bool]) -> bool:
        """Gives `take` each piece for as long as it returns True. False if the body ended first."""
        while piece := await self.read():
            if not take(piece):
                return True
        return False


class Network(Protocol):
    async def send(
        self, method: str, url: str, headers: Mapping[bytes, bytes], body: bytes, exchange: Exchange
    ) -> Response:
        """Returns once the headers have come. The response must be closed."""


class ThroughHttpx:
    """Any httpx transport as a network, such as the simulator's or a mock."""

    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def send(
        self, method: str, url: str, headers: Mapping[bytes, bytes], body: bytes, exchange: Exchange
    ) -> Response:
        exchange.connecting = False
        request = httpx.Request(method, url, headers=headers, content=body, extensions={"exchange": exchange})
        return _HttpxResponse(await self._transport.handle_async_request(request))


class _HttpxResponse(Response):
    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status, self.headers = response.status_code, dict(response.headers)
        self._stream, self._pieces = response.stream, aiter(response.stream)

    async def read(self) -> bytes:
        async for piece in self._pieces:
            if piece:
                return piece
        return b""

    async def aclose(self) -> None:
        await self._stream.aclose()
