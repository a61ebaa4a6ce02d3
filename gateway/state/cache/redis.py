"""Values on Redis, which all replicas share."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from math import ceil
from typing import Any

from gateway.config.urls import RedisAddress
from gateway.state.cache.backend import (
    MAX_VALUE_BYTES,
    PURGES_REMEMBERED,
    CacheLease,
    CacheLookup,
    CacheUnavailable,
    Tags,
    tag,
)
from gateway.state.cache.link import Command, Link

log = logging.getLogger("gateway.cache")

SCRIPT = files(__package__).joinpath("cache.lua").read_text(encoding="utf-8")
_SHA = hashlib.sha1(SCRIPT.encode(), usedforsecurity=False).hexdigest()

LEASE_MS = 4000  # renewed at every beat, so this is how long a dead replica holds others up
# Redis does one thing at a time, and admission may be next in line.
_KEYS_AT_ONCE = 32
_SCAN_STEP = 250
_DROPS_AT_ONCE = 64
_MOST_TRIMS = 50  # in a row, which makes room for the largest value among the smallest
_STALE, _FITS, _OVER = 0, 1, 2  # what `put` and `trim` answer
_FULL_AT = 0.8
_MEMORY = re.compile(rb"^(used_memory|maxmemory):(\d+)", re.MULTILINE)


class RedisCacheBackend:
    def __init__(self, address: RedisAddress, *, beside_state: bool) -> None:
        self.link = Link(address, SCRIPT, self._on_beat)
        self._prefix = f"{{{address.namespace}}}:cache:"
        self._beside_state = beside_state
        self._leases: set[CacheLease] = set()
        self._full = False
        self._max_bytes: int | None = None  # None in a command that only purges, and does not know the limit

    async def open(self) -> None:
        await self.link.open()

    async def close(self) -> None:
        await self.link.close()

    def resize(self, max_bytes: int) -> None:
        """Connect, if that is still to do. What is too much goes over the next beats."""
        self._max_bytes = max_bytes
        self.link.start()

    async def get(self, keys: Sequence[str], lease: CacheLease | None = None) -> CacheLookup:
        found = CacheLookup([], None)
        wish = lease or CacheLease("", "")
        if lease:
            self._leases.add(lease)  # first, since a call that is cancelled may still have taken it
        for start in range(0, len(keys) or 1, _KEYS_AT_ONCE):
            names = [f"lease:{wish.name}", *(f"value:{key}" for key in keys[start : start + _KEYS_AT_ONCE])]
            reply = await self.link.request(self._script("get", names, wish.holder, LEASE_MS))
            if reply is None:
                return CacheLookup([None] * len(keys), None)
            stamp, holder, *values = reply
            found.values += values
            found.stamp = int(stamp) if found.stamp is None else found.stamp
            found.other_holder = holder.decode() if holder else found.other_holder
        if lease and (found.other_holder or None not in found.values) and len(keys) <= _KEYS_AT_ONCE:
            self._leases.discard(lease)  # it was not taken, so releasing it needs no command
        return found

    async def put(self, values: Mapping[str, bytes], tags: Tags, ttl: float, stamp: int | None, tenant: str) -> bool:
        if stamp is None:
            return True
        limit, owner = self._max_bytes or 0, tag("tenant", tenant)
        terms = limit, _DROPS_AT_ONCE, stamp, PURGES_REMEMBERED, " ".join(tags), ceil(ttl * 1000), owner
        # With no room, an empty put still tells whether the values are stale.
        for group in [{}] if self._full else _groups(values):
            command = self._script("put", [f"value:{key}" for key in group], *terms, *group.values())
            reply = await self.link.request(command, sum(map(len, group.values())))
            if reply is None or reply == _STALE:
                return reply is None
            if reply == _OVER:
                await self._trim()
        return True

    def release(self, lease: CacheLease) -> None:
        if lease in self._leases:
            self._leases.remove(lease)
            self._extend(lease, 0)

    async def purge(self, tags: Tags) -> int:
        await self.open()
        named, removed, cursor = " ".join(sorted(tags)), 0, b"0"
        await self._insist(self._script("announce", [], named, PURGES_REMEMBERED + 1))
        while True:
            cursor, keys = await self._insist(("SCAN", cursor, "MATCH", f"{self._prefix}value:*", "COUNT", _SCAN_STEP))
            if names := [key.decode().removeprefix(self._prefix) for key in keys]:
                removed += await self._insist(self._script("remove", names, named))
            if cursor == b"0":
                return removed

    async def _insist(self, command: Command) -> Any:
        """The link gives up on a silent server, which ends this wait too."""
        reply = self.link.post(command)
        if reply is None or (answer := await reply) is None:
            raise CacheUnavailable("The cache's Redis did not answer, so some entries may be left. Purge again.")
        return answer

    async def _trim(self) -> None:
        """Drop what has expired, and evict down to the limit, in steps that are short enough not to delay admission."""
        for _ in range(_MOST_TRIMS):
            limit = self._max_bytes
            if limit is None or await self.link.request(self._script("trim", [], limit, _DROPS_AT_ONCE)) != _OVER:
                return

    def _script(self, operation: str, names: list[str], *arguments: str | bytes | int) -> Command:
        keys = [self._prefix + name for name in ("purges", *names)]
        return ("EVALSHA", _SHA, len(keys), *keys, operation, *arguments)

    def _extend(self, lease: CacheLease, milliseconds: int) -> None:
        self.link.post(self._script("extend", [f"lease:{lease.name}"], lease.holder, milliseconds))

    async def _on_beat(self) -> None:
        for lease in self._leases:
            self._extend(lease, LEASE_MS)
        await self._trim()
        reply = await self.link.request(("INFO", "memory") if self._beside_state else ("PING",))
        if reply and self._beside_state:
            # A full server would refuse or evict limits and budgets, which matter more than any answer.
            memory = {name: int(number) for name, number in _MEMORY.findall(reply)}
            was_full, self._full = (
                self._full,
                0 < memory.get(b"maxmemory", 0) * _FULL_AT < memory.get(b"used_memory", 0),
            )
            if self._full and not was_full:
                log.warning("Redis is nearly full, so no more answers are cached. Raise maxmemory or set cache_store.")


def _groups(values: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    group: dict[str, bytes] = {}
    size = 0
    for key, value in values.items():
        if group and (size + len(value) > MAX_VALUE_BYTES or len(group) == _KEYS_AT_ONCE):
            yield group
            group, size = {}, 0
        group[key] = value
        size += len(value)
    yield group
