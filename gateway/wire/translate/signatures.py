"""Signed reasoning travels with the caller, sealed with its issuer's name, so that the gateway need keep nothing.

A seal is base64 without padding, and so fits a tool call's id as well as any format's field for a signature. It is no
secret and no proof: it holds only what the provider sent, and the provider checks its own signature.
"""

import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from hashlib import blake2s

from gateway.wire.json import Document, as_objects, dump, parse

WRAPPED_PREFIX = "gwseal01"
# So that a small request cannot unpack into a large one.
_MAX_COMPRESSION = 4


class SignatureCodec:
    __slots__ = ("_prefix",)

    def __init__(self, provider: str, provider_format: str) -> None:
        self._prefix = WRAPPED_PREFIX + blake2s(f"{provider}\0{provider_format}".encode(), digest_size=6).hexdigest()

    def seal(self, blocks: list[Document]) -> str:
        if not blocks:
            return self._prefix
        plain = dump(blocks)
        packed = zlib.compress(plain, 1)
        if len(plain) > _MAX_COMPRESSION * len(packed):
            packed = zlib.compress(plain, 0)
        return self._prefix + urlsafe_b64encode(packed + bytes(-len(packed) % 3)).decode()

    def open(self, seal: str) -> list[Document] | None:
        """None if the seal is another's, or damaged."""
        if not seal.startswith(self._prefix):
            return None
        try:
            packed = urlsafe_b64decode(seal.removeprefix(self._prefix))  # reads the standard alphabet too
            return (
                as_objects(parse(zlib.decompressobj().decompress(packed, _MAX_COMPRESSION * len(packed))))
                if packed
                else []
            )
        except (ValueError, zlib.error):
            return None


def in_standard_alphabet(seal: str) -> str:
    """Some of Google's SDKs decode a signature, and know only that alphabet."""
    return seal.replace("-", "+").replace("_", "/")


def join_id(call_id: str, seal: str) -> str:
    return f"{call_id}_{seal}" if seal else call_id


def split_id(sealed_id: str) -> tuple[str, str]:
    call_id, mark, rest = sealed_id.partition("_" + WRAPPED_PREFIX)
    return call_id, WRAPPED_PREFIX + rest if mark else ""
