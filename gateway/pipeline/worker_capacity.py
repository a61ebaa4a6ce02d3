"""Shares one worker among tenants: its slots, its memory for bodies, and its time for parsing large ones.

All of this comes before a call's model and cost are known, and most of it before its body is read.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from gateway.config.policy import Policy, Tenant
from gateway.model.clock import Clock
from gateway.model.errors import CallError, gateway_error
from gateway.model.record import LimitId, Record
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.threads import OFFLOAD_ABOVE, offload_if_large, tenant_thread_lock
from gateway.state.admission import Refusal
from gateway.wire.body import MEMORY_PER_BYTE, working_memory

LARGE_BODY = 64 * 1024
# A tenant gets more of a pool only while it holds at most this many times what is free. One tenant can so take eight
# ninths, a second as much of the rest, and tenants that keep pressing end with equal shares.
SHARE_FACTOR = 8
LONGEST_WAIT = 10  # seconds, for a turn to upload or to be parsed
# Large bodies that end in a refusal are under no rate limit, yet each costs a parse. So they are paced by size.
REFUSED_BYTES_A_SECOND = 2 * 2**20
_REFUSED_BURST, _LONGEST_PAUSE = 2, 5  # seconds' worth of those
_REFUSAL_STANDS_FOR = 1
_CALLS_IN_FLIGHT = LimitId("worker calls_in_flight", "gateway", "calls_in_flight")
_BYTES_IN_FLIGHT = LimitId("worker bytes_in_flight", "gateway", "bytes_in_flight")


@dataclass(slots=True)
class TenantLoad:
    """What one tenant holds in a worker, and what holds its next large bodies back."""

    calls: int = 0
    memory: int = 0  # the bytes that are counted against `max_bytes_in_flight`
    # What each very large body needs while it is worked on. Only the largest counts, since they share one thread.
    working_memory: list[int] = field(default_factory=list)
    concurrency: int | None = None
    uploads: asyncio.Semaphore | None = None  # of that size
    parsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    in_thread: asyncio.Lock = field(default_factory=asyncio.Lock)
    refused_until: float = 0  # when the bodies refused so far will have been paid off
    refusal: Refusal | None = None  # the latest by the tenant's own rpm or concurrency
    refusal_at: float = 0


class WorkerCapacity:
    """The calls and large bodies that a worker holds, by tenant."""

    def __init__(self) -> None:
        self.calls = 0
        self.memory = 0
        self._tenants: dict[str, TenantLoad] = {}

    def load_of(self, tenant: Tenant) -> TenantLoad:
        load = self._tenants.get(tenant.name) or self._tenants.setdefault(tenant.name, TenantLoad())
        if load.concurrency != (most := tenant.limits.concurrency):
            load.concurrency, load.uploads = most, asyncio.Semaphore(most) if most else None
        return load


class WorkerSlot:
    """One call's place in its worker. Each method raises CallError if there is no room, and `release` gives it back."""

    def __init__(self, intake: WorkerCapacity, policy: Policy, tenant: Tenant, record: Record, clock: Clock) -> None:
        self.body_bytes = self._memory = self._working_memory = 0
        self._intake, self._load = intake, intake.load_of(tenant)
        self._policy, self._record, self._now = policy, record, clock.now
        self._is_taken = False

    def take(self) -> None:
        free = self._policy.max_calls_in_flight - self._intake.calls
        if free <= 0 or self._exceeds_share(self._load.calls, free):
            raise self._refuse(_CALLS_IN_FLIGHT, "This worker has no room for more of your calls.")
        tenant_thread_lock.set(self._load.in_thread)
        self._is_taken = True
        self._intake.calls += 1
        self._load.calls += 1

    async def _read_body(self, downstream: Downstream) -> bytes:
        """Read the body once the tenant's limits and its share of the worker allow that."""
        limit, length = self._policy.max_request_bytes, downstream.headers.get(b"content-length", b"")
        if length.isdigit() and len(length) < 20 and LARGE_BODY < int(length) <= limit:
            self._check_room_for(MEMORY_PER_BYTE * int(length))
            self._repeat_refusal(downstream)
            await self._pay_off_refusals()
        if (uploads := self._load.uploads) is None:
            raw = await downstream.read_body(limit, self._grow_to)
        else:
            concurrency = LimitId(f"tenant {self._record.tenant} concurrency", "tenant", "concurrency")
            await self._wait_for(uploads, concurrency, "calls are being uploaded")
            try:
                raw = await downstream.read_body(limit, self._grow_to)
            finally:
                uploads.release()
        self._grow_to(len(raw))
        self.body_bytes = len(raw)
        return raw

    @asynccontextmanager
    async def receiving(self, downstream: Downstream) -> AsyncIterator[bytes]:
        """Read the request's body, and yield it for parsing.

        A tenant's large bodies are parsed one at a time, and other calls get to run between them.
        """
        body = await self._read_body(downstream)
        if len(body) <= LARGE_BODY:
            yield body
            return
        await self._wait_for(self._load.parsing, _BYTES_IN_FLIGHT, "large requests are waiting to be read")
        try:
            await self._pay_off_refusals()
            if len(body) > OFFLOAD_ABOVE:
                self._reserve_working_memory(await offload_if_large(len(body), working_memory, body))
            yield body
            await asyncio.sleep(0)
        finally:
            self._load.parsing.release()

    def note_refusal(self, refusal: Refusal) -> None:
        if refusal.is_tenant_wide:
            self._load.refusal, self._load.refusal_at = refusal, self._now()

    def release(self, *, was_refused: bool) -> None:
        load = self._load
        if was_refused and self.body_bytes > LARGE_BODY:
            now = self._now()
            paid_off = max(now, load.refused_until) + self.body_bytes / REFUSED_BYTES_A_SECOND
            load.refused_until = min(paid_off, now + _REFUSED_BURST + _LONGEST_PAUSE)
        self._count(-self._memory)
        self._memory = 0
        if needed := self._working_memory:
            self._working_memory = 0
            load.working_memory.remove(needed)
            self._count(-self._beyond_others(needed))
        if self._is_taken:
            self._is_taken = False
            self._intake.calls -= 1
            load.calls -= 1

    def _grow_to(self, size: int) -> None:
        """Small bodies are bounded by the slots, and so cannot crowd out anyone's large ones."""
        if size > LARGE_BODY:
            memory = MEMORY_PER_BYTE * size
            self._check_room_for(memory)
            self._count(memory - self._memory)
            self._memory = memory

    def _reserve_working_memory(self, needed: int) -> None:
        growth = self._beyond_others(needed)
        self._check_room_for(self._memory + growth)
        self._count(growth)
        self._load.working_memory.append(needed)
        self._working_memory = needed

    def _beyond_others(self, needed: int) -> int:
        """Return by how much this working memory exceeds what is counted for the tenant's other bodies."""
        return max(0, needed - max(self._load.working_memory, default=0))

    def _count(self, growth: int) -> None:
        self._intake.memory += growth
        self._load.memory += growth

    def _check_room_for(self, size: int) -> None:
        """Refuse the call unless it can have `size` bytes in all. The only large body in a worker always can."""
        others, own = self._intake.memory - self._memory, self._load.memory - self._memory
        free = self._policy.max_bytes_in_flight - others - size
        if others and (free < 0 or (own and self._exceeds_share(own + size, free))):
            raise self._refuse(_BYTES_IN_FLIGHT, "This worker has no room for more of your large requests.")

    def _exceeds_share(self, held: int, free: int) -> bool:
        return held > SHARE_FACTOR * free and len(self._policy.tenants) > 1

    def _repeat_refusal(self, downstream: Downstream) -> None:
        """The limit that has just refused one call would refuse this one too, unless it may wait as a batch call."""
        refusal, age = self._load.refusal, self._now() - self._load.refusal_at
        wait = (refusal.retry_after or 0) - age if refusal and age < _REFUSAL_STANDS_FOR else 0
        if refusal and wait > 0 and downstream.headers.get(b"x-gateway-priority") != b"batch":
            raise self._refuse(refusal.limit_id, f"There is no room for this call under {refusal.description}.", wait)

    async def _pay_off_refusals(self) -> None:
        if (wait := self._load.refused_until - _REFUSED_BURST - self._now()) > 0:
            await asyncio.sleep(wait)

    async def _wait_for(self, turn: asyncio.Lock | asyncio.Semaphore, limit: LimitId, what: str) -> None:
        try:
            async with asyncio.timeout(LONGEST_WAIT if turn.locked() else None):
                await turn.acquire()
        except TimeoutError:
            raise self._refuse(limit, f"Too many of your {what}.") from None

    def _refuse(self, limit: LimitId, cause: str, wait: float = 1) -> CallError:
        self._record.waited_for = limit
        return gateway_error("rate_limited", f"{cause} Try again in {wait:.1f} s.", retry_after=wait)
