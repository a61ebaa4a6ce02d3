"""State in Redis, with a copy of this worker's part in memory to go on with when Redis is away."""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, unquote

from gateway.config.urls import RedisAddress
from gateway.model.clock import Clock
from gateway.rules.health import HealthSignal, HealthState
from gateway.state.budgets.redis_sync import RedisCounterSync
from gateway.state.budgets.table import AccountTable
from gateway.state.limits import redis_operations as operations
from gateway.state.limits.memory import ExpiringTable, MemoryLimitStore
from gateway.state.limits.rate_limits import RateLimit
from gateway.state.limits.store import Blocker, CapacityListener, LimitAmounts, Reservation, refund_of
from gateway.state.redis.batcher import TIMEOUT
from gateway.state.redis.session import RedisSession

_PARTS = ("admission.lua", "budgets.lua", "batch.lua")
SCRIPT = "\n".join(files(__package__).joinpath(part).read_text(encoding="utf-8") for part in _PARTS)

_RENEW_AFTER = operations.LEASE_TTL / 4
# Notices tell of every change in a target's health. This is how long a lost one could go unnoticed.
_TRUST_FOR = 1
_MOST_TRACKED = 10_000
_UNAVAILABLE = Blocker("state_unavailable", 1, 1)


class RedisLimitStore:
    def __init__(
        self, address: RedisAddress, clock: Clock, watcher: CapacityListener, workers: int, accounts: AccountTable
    ) -> None:
        self.refuses = False  # while Redis is away
        self._now = clock.now
        self._watcher = watcher
        self.awaited = watcher.awaited
        self._local = MemoryLimitStore(clock, self)
        self._local.workers = workers
        self._session = RedisSession(address, SCRIPT, self, workers)
        self._redis = self._session.batcher
        self.budgets = RedisCounterSync(self._session, accounts, clock)
        self._leases: dict[str, tuple[Reservation, float]] = {}  # those with slots, and when each was last renewed
        self._trusted: ExpiringTable[bool] = ExpiringTable(_MOST_TRACKED)  # routes that Redis lately found healthy
        self._health_changes = 0
        # What Redis must be told when it is back.
        self._outage_gates: dict[str, RateLimit] = {}
        self._outage_pauses: set[str] = set()

    @property
    def available(self) -> bool:
        return self._redis.up

    @property
    def workers(self) -> int:
        return self._session.workers

    async def open(self) -> None:
        await self._session.open()
        await self.budgets.roster.settled(TIMEOUT)

    async def close(self) -> None:
        await self._session.close()

    async def admit(self, claim: Reservation) -> Blocker | None:
        if not claim.costs and self._is_trusted(claim.route):
            return None
        changes = self._health_changes
        release = partial(operations.release, claim)
        reply = await self._redis.request(operations.admit(claim), release, partial(self._undo, claim))
        return await self._admit_alone(claim) if reply is None else self._read_admit(reply, claim, changes)

    def health(self, route: str) -> HealthState | None:
        return self._local.health(route)

    def settle(self, claim: Reservation, corrections: LimitAmounts, ending: HealthSignal) -> None:
        has_slots = self._leases.pop(claim.lease, None) is not None
        self._local.settle(claim, corrections, ending)
        self._health_changes += bool(claim.probe)
        if has_slots or corrections or claim.probe:
            self._redis.post(operations.settle(claim, corrections, ending), partial(operations.release, claim))

    def keep(self, claim: Reservation) -> None:
        self._track(claim)
        self._redis.post(operations.renew(claim))

    def release(self, claim: Reservation) -> None:
        self._leases.pop(claim.lease, None)
        self._local.release(claim)
        if release := operations.release(claim):
            self._redis.post(release, release)

    def tighten(self, remaining: LimitAmounts) -> None:
        self._local.tighten(remaining)
        self._redis.post(operations.tighten(remaining))

    def pause(self, route: str, seconds: float, probe: int) -> None:
        self._local.pause(route, seconds, probe)
        self._post_health(("pause", route, seconds, probe))
        if not self._redis.up and len(self._outage_pauses) < _MOST_TRACKED:
            self._outage_pauses.add(route)

    def pass_probe(self, route: str, tenant: str, probe: int) -> None:
        self._local.pass_probe(route, tenant, probe)
        self._post_health(("pass_probe", route, tenant, probe))

    def open_circuit(self, route: str, who: str, seconds: float) -> None:
        self._local.open_circuit(route, who, seconds)
        self._post_health(("open_circuit", route, who, seconds))

    def clear_circuit(self, route: str) -> None:
        self._local.clear_circuit(route)
        self._post_health(("clear_circuit", route))

    async def read(
        self, gates: Sequence[RateLimit], routes: Sequence[str]
    ) -> tuple[list[float], list[HealthState | None]]:
        reply = await self._redis.request(("read", [(gate.key, gate.rate) for gate in gates], routes))
        if reply is None:
            return await self._local.read(gates, routes)
        return list(reply[0]), [operations.read_health(health, self._now()) for health in reply[1]]

    async def note(self, key: str, value: str, ttl: float) -> None:
        await self._redis.request(("note", key, quote(value, errors="surrogatepass"), ttl))
        await self._local.note(key, value, ttl)

    async def recall(self, key: str) -> str | None:
        reply = await self._redis.request(("recall", key))
        return unquote(reply, errors="surrogatepass") if isinstance(reply, str) else await self._local.recall(key)

    def nudge(self, scope: str) -> None:
        """From the local copy. With Redis up, waiting for its notice gives every worker the same chance."""
        if not self._redis.up:
            self._watcher.nudge(scope)

    def nudge_all(self) -> None:
        self._watcher.nudge_all()

    def on_up(self) -> None:
        now = self._now()
        self._renew(older_than=0)
        for gate in self._outage_gates.values():
            self._redis.post(operations.tighten([(gate, gate.capacity - self._local.used(gate))]))
        for route in self._outage_pauses:
            if (health := self._local.health(route)) and health.paused_until > now:
                self._post_health(("pause", route, health.paused_until - now, 0))
        self._outage_gates.clear()
        self._outage_pauses.clear()
        self.budgets.on_up()
        self.nudge_all()

    def on_down(self) -> None:
        self.budgets.on_down()
        self.nudge_all()

    def on_beat(self) -> None:
        self._renew(older_than=_RENEW_AFTER)
        self.budgets.on_beat()

    def on_notice(self, notice: list[Any]) -> None:
        if notice[0] == "workers":
            self._local.workers = self.workers
            return
        if notice[0] in ("roster", "recall", "freed"):
            self.budgets.on_notice(notice)
            return
        if notice[0] == "status":
            self._health_changes += 1
            self._local.set_health(notice[1], operations.read_health(notice[2], self._now()))
        if len(notice) > 1:  # Another release's workers may send other kinds.
            self._watcher.nudge(notice[1])

    def _is_trusted(self, route: str) -> bool:
        return self._redis.up and bool(self._trusted.get(route, self._now())) and not self._local.health(route)

    def _read_admit(self, reply: Any, claim: Reservation, changes: int) -> Blocker | None:
        route, now = claim.route, self._now()
        block, claim.probe, health = operations.read_admit(reply, claim, now)
        # A notice that overtook the reply is the newer of the two.
        if changes == self._health_changes:
            self._local.set_health(route, health)
            if not claim.costs and health is None:
                self._trusted.put(route, True, now + _TRUST_FOR, now)
        if block is None:
            self._local.record(claim)
            self._track(claim)
        return block

    async def _admit_alone(self, claim: Reservation) -> Blocker | None:
        if self.refuses:
            return _UNAVAILABLE
        if block := await self._local.admit(claim):
            return block
        self._track(claim)
        if len(self._outage_gates) < _MOST_TRACKED:
            self._outage_gates.update((gate.key, gate) for gate, _ in claim.costs if gate.rate)
        return None

    def _undo(self, claim: Reservation, reply: Any) -> None:
        block, claim.probe, _ = operations.read_admit(reply, claim, self._now())
        if block is None:
            self._redis.post(operations.settle(claim, refund_of(claim), "unsent"), operations.release(claim))

    def _track(self, claim: Reservation) -> None:
        for gate, _ in claim.costs:
            if not gate.rate:
                self._leases[claim.lease] = (claim, self._now())
                break

    def _renew(self, older_than: float) -> None:
        now = self._now()
        for lease, (claim, renewed) in self._leases.items():
            if now - renewed >= older_than:
                self._leases[lease] = (claim, now)
                self._redis.post(operations.renew(claim))

    def _post_health(self, operation: tuple[Any, ...]) -> None:
        self._health_changes += 1
        self._redis.post(operation)
