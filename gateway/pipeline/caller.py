from collections.abc import Mapping
from typing import Protocol


class CallerLeft(Exception):
    pass


class Caller(Protocol):
    """The application's end of one HTTP request."""

    @property
    def headers(self) -> Mapping[bytes, bytes]:
        """Names are in lower case."""

    async def read_body(self, limit: int) -> bytes:
        """Decompressed. Raises CallError or CallerLeft."""

    async def left(self) -> None:
        """Returns when the caller has closed the connection."""

    async def start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None: ...

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Waits while the caller is not reading."""
