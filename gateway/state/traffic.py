"""Pacing, budgets, pauses, circuits, the retry budget and shared notes, behind one object per worker."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.config.policy import Model, Policy, Tenant
from gateway.config.redis_url import parse_address
from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, LONGEST_PAUSE, Ending, Probe
from gateway.rules.rate_headers import read_quotas
from gateway.rules.retry_budget import RetryWindow
from gateway.state.admission import Admission
from gateway.state.asks import Ask, Grant, Refusal, Result
from gateway.state.budgets.accounts import Accounts
from gateway.state.budgets.budgets import Budgets
from gateway.state.budgets.sharing import Sharing
from gateway.state.budgets.terms import Alert, Spender, SpendSource, Standing, TopUp
from gateway.state.charges import corrections_of, costs_of
from gateway.state.circuits import CircuitBreaker, TargetCondition
from gateway.state.claims import Claim
from gateway.state.gates import Gate, TenantGates, digest, user_gates
from gateway.state.kept_slots import KeptSlots
from gateway.state.memory import MemoryStore
from gateway.state.queue import Queue
from gateway.state.routes import Routes
from gateway.state.snapshot import Snapshot, Status, take_snapshot

if TYPE_CHECKING:
    from gateway.state.redis.store import RedisStore

log = logging.getLogger("gateway.state")


class Traffic:
    def __init__(
        self,
        policy: Policy,
        clock: Clock,
        workers: int = 1,
        ledger: SpendSource | None = None,
        on_threshold: Callable[[Alert], None] | None = None,
        data_dir: Path | None = None,
    ) -> None:
        """`workers` divides the limits if Redis is away from the start. A faulty `state` URL is a ValueError.

        `data_dir` is the ledger's. With it, budgets and alerts are kept across restarts, and ledgers are told apart.
        """
        self._data_dir = data_dir
        self._accounts = Accounts(policy, ledger or SpendSource(), clock)
        sharing = Sharing()
        self._policy = policy
        self._clock = clock
        self._state_url = policy.state
        self._queue = Queue(policy.queue, clock)
        self._store: MemoryStore | RedisStore
        if policy.state:
            from gateway.state.redis import store  # Its client takes a tenth of a second to import.

            self._store = store.RedisStore(
                parse_address(policy.state.reveal()), clock, self._queue, workers, self._accounts
            )
            sharing = self._store.budgets
            self._store.refuses = policy.on_state_outage == "refuse"
        else:
            self._store = MemoryStore(clock, self._queue)
        self._admission = Admission(self._store, self._queue, clock)
        self._breaker = CircuitBreaker(self._store, clock)
        self._kept = KeptSlots(self._store)
        self._budgets = Budgets(self._accounts, sharing, self._admission, self._queue, clock, on_threshold)
        self._routes = Routes(policy)
        self._tenants: dict[str, TenantGates] = {}
        self._retries: defaultdict[str, RetryWindow] = defaultdict(RetryWindow)  # by the policy's name for a model

    async def open(self) -> None:
        """An absent Redis is an outage like any other, and does not stop the worker from starting."""
        await self._budgets.open(self._data_dir)
        await self._store.open()
        self._budgets.warm_up()

    async def close(self) -> None:
        await self._budgets.close()
        await self._store.close()

    def apply(self, policy: Policy) -> None:
        if policy.state != self._state_url and policy.state != self._policy.state:
            log.warning("`state` has changed. Restart the gateway to use the new value.")
        self._policy = policy
        self._queue.room.limits = policy.queue
        self._routes.apply(policy)
        self._tenants.clear()
        self._budgets.apply(policy)
        if not isinstance(self._store, MemoryStore):
            self._store.refuses = policy.on_state_outage == "refuse"

    async def admit(self, ask: Ask) -> Grant | Refusal:
        """Waits up to `ask.max_wait`. Every grant must be settled."""
        tenant = ask.tenant
        own = self._tenants.get(tenant.name)
        if own is None or own.tenant is not tenant:
            own = self._tenants[tenant.name] = TenantGates(tenant)
        route = self._routes.find(ask.target.provider.name, ask.upstream_model)
        gates = own.gates + self._routes.gates(route, ask.target)
        if own.limits_users:
            gates = user_gates(tenant.name, ask.user, tenant.user_limits) + gates
        costs = costs_of(ask, gates, route.typical_output)
        if isinstance(costs, Gate):
            return Refusal("too_large", costs.words, costs.name, None, 0, costs.callers)
        request_id = ask.lease.rpartition(".")[0] or ask.lease
        if not ask.first:
            costs = self._kept.still_needed(request_id, costs)
        claim = Claim(request_id, ask.lease, route.health_scope(ask.billed), ask.model.circuit, costs)
        claim.tenant, claim.is_last_resort = tenant.name, ask.is_last_resort
        self._breaker.check_for_stall(claim)
        if ask.spender and ask.billed:
            verdict = await self._budgets.admit(ask, ask.spender, claim, route)
        else:
            verdict = await self._admission.admit(ask, claim, route)
        if own.has_slots and isinstance(verdict, Grant):
            self._kept.note_grant(request_id)
        return verdict

    def condition(self, provider: str, model: str, tenant: Tenant, *, billed: bool) -> TargetCondition:
        return self._breaker.condition(self._routes.find(provider, model).health_scope(billed), tenant.name)

    def is_circuit_open(self, provider: str, model: str, tenant: Tenant, *, billed: bool) -> bool:
        return self._breaker.is_open(self._routes.find(provider, model).health_scope(billed), tenant.name)

    def note_sent(self, grant: Grant) -> None:
        self._breaker.note_sent(grant)

    def note_first_content(self, grant: Grant) -> None:
        self._breaker.note_answer(grant)

    def observe(self, grant: Grant, headers: Mapping[str, str], retry_after: float | None, healthy: bool) -> None:
        """`retry_after` pauses the target. `healthy` from a probe ends a pause."""
        ask, claim = grant.ask, grant.claim
        if retry_after is not None and retry_after > 0:
            self._store.pause(claim.route, min(retry_after, LONGEST_PAUSE), claim.probe)
            claim.probe &= int(Probe.CIRCUIT)
        elif healthy and claim.probe & Probe.PAUSE:
            self._store.pass_probe(claim.route, claim.tenant, int(Probe.PAUSE))
            claim.probe &= int(Probe.CIRCUIT)  # A long stream must not end a later pause as well.
        if not ask.billed or not (quotas := read_quotas(headers)):
            return
        route = grant.route
        route.learn(quotas)
        # The figures date from the call's arrival, and the provider has been refilling since.
        age = self._clock.now() - grant.granted_at
        remaining = [
            (gate, left)
            for gate in self._routes.gates(route, ask.target)
            for quota in quotas
            if gate.kind == quota.kind and gate.scope == route.scope and quota.remaining is not None
            if (left := quota.remaining + age * gate.rate) < gate.capacity
        ]
        if remaining:
            self._store.tighten(remaining)

    def settle(self, grant: Grant, result: Result) -> None:
        if grant.settled:
            return
        grant.settled = True
        ask, claim = grant.ask, grant.claim
        if result.usage and result.health == "ok" and ask.billed:
            route = grant.route
            route.typical_output += (min(result.usage.output_tokens, 1_000_000) - route.typical_output) / 8
        ending: Ending = "unsent" if result.health == "neutral" and not result.reached else result.health
        self._breaker.note_end(grant, ending)
        self._admission.count_reserving(claim, -1)
        self._budgets.settle(claim, result)
        kept = self._kept.take_from(claim) if result.may_go_on else None
        self._store.settle(claim, corrections_of(ask, claim.costs, result), ending)
        if kept:
            self._store.keep(kept)
        elif not result.may_go_on:
            self._kept.release(claim.request_id)

    def booked(self, request_id: str) -> None:
        """Call this in the same step as `ledger.finish`, for every call that was ever admitted."""
        self._kept.release(request_id)
        self._budgets.booked(request_id)

    def has_budgets(self, spender: Spender) -> bool:
        return bool(self._accounts.applying_to(spender))

    def is_capped(self, spender: Spender) -> bool:
        """Whether any budget with `on_limit: refuse` applies."""
        return any(budget.on_limit == "refuse" for budget in self._accounts.applying_to(spender))

    async def downgrade_for(self, spender: Spender) -> str | None:
        """The model of the highest `downgrade` that the spender has reached."""
        for budget in self._accounts.applying_to(spender):
            if budget.downgrade:
                return await self._budgets.downgrade_for(spender)
        return None

    async def standings(
        self,
        tenant: Tenant | None,
        key_name: str | None = None,
        user: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> list[Standing]:
        """All of a tenant's budgets, or for None the whole gateway's. The rest picks the value under `each`."""
        spender = Spender(tenant or Tenant(""), key_name, user, tags or {}, self._clock.wall())
        return await self._budgets.standings([(budget, spender) for budget in self._accounts.budgets_of(tenant)])

    async def refresh_standings(self, tenants: Iterable[Tenant | None]) -> None:
        """Brings `known_standings` up to date, with one round trip to Redis."""
        await self._budgets.refresh(self._budgets.fixed(tenants))

    def known_standings(self, tenants: Iterable[Tenant | None]) -> list[Standing]:
        """As this worker last heard them. Leaves out budgets under `each`, whose values callers make up."""
        return self._budgets.known_standings(self._budgets.fixed(tenants))

    def set_top_ups(self, top_ups: Iterable[TopUp]) -> None:
        """Replaces all earlier ones."""
        self._budgets.set_top_ups(top_ups)

    def note_call(self, model: Model) -> None:
        self._retries[model.name].note_call(self._policy.retry_budget.window, self._clock.now())

    def take_retry(self, model: Model) -> bool:
        """Each worker counts its own calls to the model, and has its share of the floor."""
        budget = self._policy.retry_budget
        floor = math.ceil(budget.floor / self._store.workers)
        return self._retries[model.name].take_retry(budget.percent, floor, budget.window, self._clock.now())

    async def remember(self, key: str, value: str, ttl: float) -> None:
        await self._store.note(digest(key), value, ttl)

    async def recall(self, key: str) -> str | None:
        return await self._store.recall(digest(key))

    def status(self) -> Status:
        redis_up = self._store.available if self._state_url else None
        return Status(redis_up, self._store.workers, self._queue.room.calls, self._queue.room.bytes)

    async def snapshot(self) -> Snapshot:
        return await take_snapshot(self.status(), self._policy, self._routes, self._store, self._breaker, self._clock)

    def clear_pause(self, provider: str, model: str) -> None:
        route = self._routes.find(provider, model)
        for scope in map(route.health_scope, (True, False)):
            self._store.pass_probe(scope, EVERYONE, int(Probe.PAUSE))

    def clear_circuit(self, provider: str, model: str) -> None:
        route = self._routes.find(provider, model)
        for scope in map(route.health_scope, (True, False)):
            self._breaker.clear(scope)
