"""Decompresses request bodies, never beyond the limit on their size."""

import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from gateway.model.errors import CallError, gateway_error, invalid

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP = partial(zlib.decompressobj, zlib.MAX_WBITS | 16)
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {b"gzip": _GZIP, b"x-gzip": _GZIP, b"zstd": zstd.ZstdDecompressor}
# Both formats may be joined end to end. A body of a million empty parts would keep a thread busy for ten seconds.
MAX_PARTS = 1024
_STEP = 2**16


def too_large(limit: int) -> CallError:
    """Return the error for a body of more than `limit` bytes."""
    message = f"The body is larger than {limit:,} bytes. Send less in one call, or have max_request_bytes raised."
    return gateway_error("request_too_large", message)


def decode(raw: bytes, encoding: bytes, limit: int) -> bytes:
    """Undo a Content-Encoding. Raises CallError if the data is broken or the result is larger than `limit`."""
    name = encoding.strip().lower()
    if name == b"identity":
        return raw
    if name not in _DECOMPRESSORS:
        raise invalid("This Content-Encoding is not supported. Use gzip, zstd or none.")
    try:
        return _inflate(memoryview(raw), _DECOMPRESSORS[name], limit)
    except (EOFError, zlib.error, zstd.ZstdError):
        raise invalid(f"The body is not whole {name.decode()} data. Check it against Content-Encoding.") from None


def _inflate(raw: memoryview, decompressor: Callable[[], Any], limit: int) -> bytes:
    pieces: list[bytes] = []
    size = used = 0
    for _ in range(MAX_PARTS):
        part = decompressor()
        while not part.eof:
            if not (step := raw[used : used + _STEP]):
                raise EOFError
            pieces.append(part.decompress(step, limit + 1 - size))
            size += len(pieces[-1])
            used += len(step)
            if size > limit:
                raise too_large(limit)
        if (used := used - len(part.unused_data)) == len(raw):
            return b"".join(pieces)
    raise invalid(f"The body is compressed in more than {MAX_PARTS:,} parts. Compress it in one.")
