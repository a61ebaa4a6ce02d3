"""Compressed responses. They are inflated a step at a time, so that the reader's limit on size holds."""

import asyncio
import sys
import zlib
from typing import Any

import httpx

from gateway.upstream.network import Response

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_ENCODINGS = ("gzip", "x-gzip", "deflate", "zstd")
_STEP = 256 * 1024


def decoded(response: Response) -> Response:
    encoding = response.headers.get("content-encoding")
    return _Inflated(response, encoding.lower()) if encoding and encoding.lower() in _ENCODINGS else response


class _Inflated(Response):
    def __init__(self, response: Response, encoding: str) -> None:
        self.status, self.headers = response.status, response.headers
        self._response = response
        self._encoding = encoding
        self._decoder: Any = None
        self._unread = b""
        self._has_more = False  # to give, without another piece

    async def read(self) -> bytes:
        while True:
            if self._has_more:
                await asyncio.sleep(0)
            elif piece := await self._response.read():
                self._unread = piece
            elif self._decoder is None or self._decoder.eof:
                return b""
            else:
                raise httpx.ReadError(f"the body's {self._encoding} data is cut short")
            try:
                if data := self._inflate():
                    return data
            except (zlib.error, zstd.ZstdError):
                raise httpx.ReadError(f"the body is not {self._encoding} data") from None

    async def aclose(self) -> None:
        await self._response.aclose()

    def _inflate(self) -> bytes:
        if self._decoder is None or self._decoder.eof:  # Some servers compress each event by itself.
            self._decoder = self._new_decoder()
        decoder = self._decoder
        data: bytes = decoder.decompress(self._unread, _STEP)
        self._unread = decoder.unused_data if decoder.eof else getattr(decoder, "unconsumed_tail", b"")
        self._has_more = bool(self._unread) or (len(data) == _STEP and not decoder.eof)
        return data

    def _new_decoder(self) -> Any:
        if self._encoding == "zstd":
            return zstd.ZstdDecompressor()
        if self._encoding != "deflate":
            return zlib.decompressobj(16 + zlib.MAX_WBITS)
        has_wrapper = self._unread[0] & 0x0F == zlib.DEFLATED  # as the standard asks, and not every server does
        return zlib.decompressobj(zlib.MAX_WBITS if has_wrapper else -zlib.MAX_WBITS)
