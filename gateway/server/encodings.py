"""Compressed requests. No more than the limit is ever inflated."""

import gzip
import io
import sys
import zlib

from gateway.model.errors import CallError, gateway_error, invalid

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def too_large(limit: int) -> CallError:
    message = f"The body is larger than {limit:,} bytes. Send less in one call, or have max_request_bytes raised."
    return gateway_error("request_too_large", message)


def decode(raw: bytes, encoding: bytes, limit: int) -> bytes:
    name = encoding.strip().lower()
    if name == b"identity":
        return raw
    if name not in (b"gzip", b"x-gzip", b"zstd"):
        raise invalid("This Content-Encoding is not supported. Use gzip, zstd or none.")
    try:
        with zstd.ZstdFile(io.BytesIO(raw)) if name == b"zstd" else gzip.GzipFile(fileobj=io.BytesIO(raw)) as file:
            body = file.read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise invalid(f"The body is not whole {name.decode()} data. Check it against Content-Encoding.") from None
    if len(body) > limit:
        raise too_large(limit)
    return body
