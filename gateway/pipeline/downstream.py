from collections.abc import Callable, Mapping
from typing import Protocol


class ClientDisconnected(Exception):
    pass


class Downstream(Protocol):
    """The application's end of one HTTP request."""

    @property
    def headers(self) -> Mapping[bytes, bytes]:
        """Names are in lower case."""

    async def read_body(self, limit: int, on_growth: Callable[[int], None] | None = None) -> bytes:
        """Decompressed. `on_growth` is told its size as pieces come. Raises CallError or CallerLeft."""

    def when_left(self, callback: Callable[[], None] | None) -> None:
        """Sets what to do if the caller closes the connection. Raises CallerLeft if it already has."""

    async def respond(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """The whole reply at once."""

    def start(self, status: int, headers: Mapping[str, str]) -> None:
        """Opens a stream."""

    def write_at_once(self, data: bytes) -> bool:
        """False, with nothing written, while the caller is not reading."""

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Waits while the caller is not reading."""
