"""Values in this process, bounded in bytes. The tenant that holds the most loses the one that it used longest ago."""

import asyncio
import heapq
from collections import OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.model.clock import Clock
from gateway.state.cache.backend import PURGES_REMEMBERED, CacheLease, CacheLookup, Tags

_OVERHEAD = 500  # of a key and its places in the tables
_TAG_OVERHEAD = 120
_PURGE_STEP = 2000


class _CachedValue(NamedTuple):
    value: bytes
    tags: Tags
    until: float
    size: int
    tenant: str


@dataclass(slots=True)
class _TenantShare:
    size: int = 0
    keys: OrderedDict[str, None] = field(default_factory=OrderedDict)  # the one used longest ago first


class MemoryCacheBackend:
    def __init__(self, max_bytes: int, clock: Clock) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._now = clock.now
        self._kept: OrderedDict[str, _CachedValue] = OrderedDict()
        self._shares: dict[str, _TenantShare] = {}
        self._by_size: list[tuple[int, str]] = []  # a heap of the shares' negated sizes, outdated ones included
        self._purges: deque[Tags] = deque(maxlen=PURGES_REMEMBERED)
        self._stamp = 0

    async def open(self) -> None:
        """There is nothing to connect to."""

    async def close(self) -> None:
        self.resize(0)

    def resize(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._make_room()

    async def get(self, keys: Sequence[str], lease: CacheLease | None = None) -> CacheLookup:
        now = self._now()
        return CacheLookup([self._value(key, now) for key in keys], self._stamp)

    async def put(self, values: Mapping[str, bytes], tags: Tags, ttl: float, stamp: int | None, tenant: str) -> bool:
        missed = self._stamp - (stamp or 0)
        if missed > len(self._purges) or any(self._purges[-1 - back] <= tags for back in range(missed)):
            return False
        until = self._now() + ttl
        for key, value in values.items():
            self._drop(key)
            size = len(value) + _OVERHEAD + _TAG_OVERHEAD * len(tags)
            if size <= self._max_bytes:
                self._kept[key] = _CachedValue(value, tags, until, size, tenant)
                self._shares.setdefault(tenant, _TenantShare()).keys[key] = None
                self._count(tenant, size)
        self._make_room()
        return True

    def release(self, lease: CacheLease) -> None:
        """No other process uses these values, so no lease is ever taken."""

    async def purge(self, tags: Tags) -> int:
        self._purges.append(tags)
        self._stamp += 1
        keys, removed, now = list(self._kept), 0, self._now()
        for start in range(0, len(keys), _PURGE_STEP):
            for key in keys[start : start + _PURGE_STEP]:
                if (kept := self._kept.get(key)) and tags <= kept.tags:
                    self._drop(key)
                    removed += kept.until > now
            await asyncio.sleep(0)
        return removed

    def _value(self, key: str, now: float) -> bytes | None:
        kept = self._kept.get(key)
        if kept is None or kept.until <= now:
            self._drop(key)
            return None
        self._kept.move_to_end(key)
        self._shares[kept.tenant].keys.move_to_end(key)
        return kept.value

    def _drop(self, key: str) -> None:
        if kept := self._kept.pop(key, None):
            del self._shares[kept.tenant].keys[key]
            self._count(kept.tenant, -kept.size)

    def _count(self, tenant: str, size: int) -> None:
        share = self._shares[tenant]
        share.size += size
        self.size += size
        if share.keys:
            heapq.heappush(self._by_size, (-share.size, tenant))
        else:
            del self._shares[tenant]
        if len(self._by_size) > 4 * len(self._shares):
            self._by_size = [(-share.size, tenant) for tenant, share in self._shares.items()]
            heapq.heapify(self._by_size)

    def _make_room(self) -> None:
        now = self._now()
        while self.size > self._max_bytes:
            key, oldest = next(iter(self._kept.items()))
            self._drop(key if oldest.until <= now else next(iter(self._largest_share().keys)))

    def _largest_share(self) -> _TenantShare:
        while True:
            negated_size, tenant = self._by_size[0]
            if (share := self._shares.get(tenant)) and share.size == -negated_size:
                return share
            heapq.heappop(self._by_size)
