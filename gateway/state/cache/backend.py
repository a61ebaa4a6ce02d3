"""What the cache asks of the place where its values are."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

# A value has tags, and a purge names some: it removes the values that have them all.
Tags: TypeAlias = frozenset[str]

MAX_VALUE_BYTES = 2**20
# A call that was in flight during more purges than this is not stored, whatever they named.
PURGES_REMEMBERED = 200


class CacheUnavailable(Exception):
    pass


@dataclass(frozen=True, slots=True)
class CacheLease:
    """The right to ask the provider, which one call in all replicas has."""

    name: str
    holder: str


@dataclass(slots=True)
class CacheLookup:
    values: list[bytes | None]
    stamp: int | None  # the latest purge before the look-up. None: the store is away
    other_holder: str | None = None  # of the lease that was asked for


class CacheBackend(Protocol):
    async def open(self) -> None: ...

    async def close(self) -> None: ...

    async def get(self, keys: Sequence[str], lease: CacheLease | None = None) -> CacheLookup:
        """Takes the lease if a value is missing. Never raises, and never waits long."""

    async def put(self, values: Mapping[str, bytes], tags: Tags, ttl: float, stamp: int | None, tenant: str) -> bool:
        """False if a purge since `stamp` has made them stale.

        Room is made at the cost of the tenant that holds the most, so one tenant cannot flush the others' values.
        """

    def resize(self, max_bytes: int) -> None: ...

    def release(self, lease: CacheLease) -> None: ...

    async def purge(self, tags: Tags) -> int: ...


def tag(kind: str, value: str) -> str:
    """A digest, so that a caller's text needs no escaping and has a fixed size."""
    return hashlib.blake2b(f"{kind}:{value}".encode(errors="replace"), digest_size=8).hexdigest()
