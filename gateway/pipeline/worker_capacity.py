"""Shares one worker fairly among tenants: its slots for calls, its memory for bodies, and its time for parsing.

This load shedding comes before a call's model and cost are known, and most of it before its body is read.
"""

import asyncio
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
# A tenant gets more of a pool only while it holds at most this many times what is free. So one tenant can take eight
# ninths, a second can take eight ninths of the rest, and tenants that all keep asking end up with equal shares.
SHARE_FACTOR = 8
LONGEST_WAIT = 10  # seconds that a call may wait to upload its body, and again to have it parsed
# The wait to be parsed is longer by the time that the tenant's bodies can take, so that a burst which fits in memory is
# served. Translating a conversation of very short messages is the slowest work.
_SLOWEST_BYTES_A_SECOND = 2 * 2**20
# A call that is refused counts against no rate limit, yet its large body costs a parse. So each such body adds to a
# penalty, in proportion to its size, which delays the tenant's next large bodies.
REFUSED_BYTES_A_SECOND = 2 * 2**20
_FREE_PENALTY = 2  # seconds of penalty that cause no delay
_MAX_PENALTY_DELAY = 5  # seconds
_REPEAT_REFUSAL_FOR = 1  # seconds
_CALLS_IN_FLIGHT = LimitId("worker calls_in_flight", "gateway", "calls_in_flight")
_BYTES_IN_FLIGHT = LimitId("worker bytes_in_flight", "gateway", "bytes_in_flight")


@dataclass(slots=True)
class TenantLoad:
    """What one tenant holds in a worker, and the locks and penalties that pace its large bodies."""

    calls: int = 0
    memory: int = 0  # the bytes that are counted against `max_bytes_in_flight`
    # What each very large body needs while it is worked on. Only the largest counts, since they share one thread.
    working_memory: list[int] = field(default_factory=list)
    concurrency: int | None = None
    uploads: asyncio.Semaphore | None = None  # allows `concurrency` uploads at once
    parse_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    thread_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    penalty_until: float = 0  # when the penalty for its refused bodies runs out
    refusal: Refusal | None = None  # the latest refusal by the tenant's own rpm or concurrency limit
    refusal_at: float = 0


class WorkerCapacity:
    """Counts the calls and the memory for large bodies that a worker holds, in all and by tenant."""

    def __init__(self) -> None:
        self.calls = 0
        self.memory = 0
        self._tenants: dict[str, TenantLoad] = {}

    def load_of(self, tenant: Tenant) -> TenantLoad:
        """Return the tenant's load, after taking up any change to its concurrency limit."""
        load = self._tenants.get(tenant.name) or self._tenants.setdefault(tenant.name, TenantLoad())
        if load.concurrency != (most := tenant.limits.concurrency):
            load.concurrency, load.uploads = most, asyncio.Semaphore(most) if most else None
        return load


class WorkerSlot:
    """One call's share of its worker's capacity. Taking more of it raises CallError (429) if there is no room."""

    def __init__(self, capacity: WorkerCapacity, policy: Policy, tenant: Tenant, record: Record, clock: Clock) -> None:
        self._large_body_bytes = self._memory = self._working_memory = 0
        self._capacity, self._load = capacity, capacity.load_of(tenant)
        self._policy, self._record, self._now = policy, record, clock.now
        self._is_taken = self._is_parsing = False

    def take(self) -> None:
        """Count the call against `max_calls_in_flight`."""
        free = self._policy.max_calls_in_flight - self._capacity.calls
        if free <= 0 or self._exceeds_share(self._load.calls, free):
            raise self._refuse(_CALLS_IN_FLIGHT, "This worker has no room for more of your calls.")
        tenant_thread_lock.set(self._load.thread_lock)
        self._is_taken = True
        self._capacity.calls += 1
        self._load.calls += 1

    async def read_body(self, downstream: Downstream) -> bytes:
        """Return the request's body, once the tenant's limits and its share of the worker allow reading and parsing it.

        A tenant's large bodies are parsed one at a time, so the next one waits for `finish_parsing` or `release`.
        """
        limit, length = self._policy.max_request_bytes, downstream.headers.get(b"content-length", b"")
        if length.isdigit() and len(length) < 20 and LARGE_BODY < int(length) <= limit:
            self._check_room_for(MEMORY_PER_BYTE * int(length))
            self._repeat_refusal(downstream)
            await self._wait_out_penalty()
        if uploads := self._load.uploads:
            concurrency = LimitId(f"tenant {self._record.tenant} concurrency", "tenant", "concurrency")
            await self._wait_for(uploads, concurrency, "calls are being uploaded")
        try:
            body = await downstream.read_body(limit, self._grow_to)
        finally:
            if uploads:
                uploads.release()
        if len(body) > LARGE_BODY:
            await self._wait_to_parse(body)
        return body

    async def finish_parsing(self) -> None:
        """Let the tenant's next large body be parsed, once other calls have had a chance to run."""
        if self._is_parsing:
            await asyncio.sleep(0)
            self._release_parse_lock()

    def note_refusal(self, refusal: Refusal) -> None:
        """Remember that a limit of the tenant's refused this call, so that its next large bodies need not be read."""
        if refusal.is_tenant_wide:
            self._load.refusal, self._load.refusal_at = refusal, self._now()

    def release(self, *, was_refused: bool) -> None:
        """Give back all that the call holds. `was_refused` means that it ended without reaching a provider."""
        if self._memory:
            self._release_large_body(was_refused)
        if self._is_taken:
            self._is_taken = False
            self._capacity.calls -= 1
            self._load.calls -= 1

    async def _wait_to_parse(self, body: bytes) -> None:
        """Count the memory that a large body needs, and take the tenant's lock on parsing."""
        self._grow_to(len(body))
        self._large_body_bytes = len(body)
        backlog = self._load.memory / MEMORY_PER_BYTE / _SLOWEST_BYTES_A_SECOND
        await self._wait_for(self._load.parse_lock, _BYTES_IN_FLIGHT, "large requests are waiting to be read", backlog)
        self._is_parsing = True
        await self._wait_out_penalty()
        if len(body) > OFFLOAD_ABOVE:
            self._reserve_working_memory(await offload_if_large(len(body), working_memory, body))

    def _release_parse_lock(self) -> None:
        if self._is_parsing:
            self._is_parsing = False
            self._load.parse_lock.release()

    def _release_large_body(self, was_refused: bool) -> None:
        load = self._load
        self._release_parse_lock()
        if was_refused and self._large_body_bytes:
            now = self._now()
            penalty_until = max(now, load.penalty_until) + self._large_body_bytes / REFUSED_BYTES_A_SECOND
            load.penalty_until = min(penalty_until, now + _FREE_PENALTY + _MAX_PENALTY_DELAY)
        self._count(-self._memory)
        self._memory = 0
        if needed := self._working_memory:
            self._working_memory = 0
            load.working_memory.remove(needed)
            self._count(-self._beyond_others(needed))

    def _grow_to(self, size: int) -> None:
        """Count the memory for a body that has reached `size` bytes. The limit on calls is enough for small ones."""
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
        self._capacity.memory += growth
        self._load.memory += growth

    def _check_room_for(self, size: int) -> None:
        """Refuse the call unless it can have `size` bytes in all. The only large body in a worker always can."""
        others, own = self._capacity.memory - self._memory, self._load.memory - self._memory
        free = self._policy.max_bytes_in_flight - others - size
        if others and (free < 0 or (own and self._exceeds_share(own + size, free))):
            raise self._refuse(_BYTES_IN_FLIGHT, "This worker has no room for more of your large requests.")

    def _exceeds_share(self, held: int, free: int) -> bool:
        return held > SHARE_FACTOR * free and len(self._policy.tenants) > 1

    def _repeat_refusal(self, downstream: Downstream) -> None:
        """Refuse the call unread if a limit has just refused another. A batch call may wait instead."""
        refusal, age = self._load.refusal, self._now() - self._load.refusal_at
        wait = (refusal.retry_after or 0) - age if refusal and age < _REPEAT_REFUSAL_FOR else 0
        if refusal and wait > 0 and downstream.headers.get(b"x-gateway-priority") != b"batch":
            raise self._refuse(refusal.limit_id, f"There is no room for this call under {refusal.description}.", wait)

    async def _wait_out_penalty(self) -> None:
        if (wait := self._load.penalty_until - _FREE_PENALTY - self._now()) > 0:
            await asyncio.sleep(wait)

    async def _wait_for(
        self, lock: asyncio.Lock | asyncio.Semaphore, limit: LimitId, what: str, extra: float = 0
    ) -> None:
        """Acquire `lock`, or refuse the call after LONGEST_WAIT plus `extra` seconds. `what` completes the message."""
        if not lock.locked():
            await lock.acquire()  # This does not wait.
            return
        try:
            async with asyncio.timeout(LONGEST_WAIT + extra):
                await lock.acquire()
        except TimeoutError:
            raise self._refuse(limit, f"Too many of your {what}.") from None

    def _refuse(self, limit: LimitId, cause: str, wait: float = 1) -> CallError:
        self._record.waited_for = limit
        return gateway_error("rate_limited", f"{cause} Try again in {wait:.1f} s.", retry_after=wait)
