"""Pacing, budgets, pauses, circuits, the retry budget and shared notes, behind one object per worker."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.config.policy import Model, Policy, Tenant
from gateway.config.urls import parse_address
from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, LONGEST_PAUSE, HealthSignal, Probe
from gateway.rules.rate_limits import read_quotas
from gateway.rules.retries import RetryWindow
from gateway.state.admission import AdmissionRequest, AttemptResult, Permit, Refusal
from gateway.state.budgets.manager import BudgetManager
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.table import AccountTable
from gateway.state.budgets.types import BudgetAlert, BudgetStatus, Spender, SpendSource, TopUp
from gateway.state.limits.circuit_breaker import CircuitBreaker, TargetCondition
from gateway.state.limits.costs import corrections_of, costs_of
from gateway.state.limits.memory import MemoryLimitStore
from gateway.state.limits.rate_limits import RateLimit, TenantLimits, digest, limits_of_user
from gateway.state.limits.store import Reservation, RetainedSlots
from gateway.state.limits.targets import TargetTable
from gateway.state.queue.admit import QueuedAdmission
from gateway.state.queue.scheduler import WaitQueue
from gateway.state.snapshot import AdmissionSnapshot, AdmissionStatus, take_snapshot

if TYPE_CHECKING:
    from gateway.state.limits.redis import RedisLimitStore

log = logging.getLogger("gateway.state")


class AdmissionController:
    def __init__(
        self,
        policy: Policy,
        clock: Clock,
        workers: int = 1,
        ledger: SpendSource | None = None,
        on_threshold: Callable[[BudgetAlert], None] | None = None,
        data_dir: Path | None = None,
    ) -> None:
        """`workers` divides the limits if Redis is away from the start. A faulty `state` URL is a ValueError.

        `data_dir` is the ledger's. With it, budgets and alerts are kept across restarts, and ledgers are told apart.
        """
        self._data_dir = data_dir
        self._accounts = AccountTable(policy, ledger or SpendSource(), clock)
        sharing = CounterSync()
        self._policy = policy
        self._clock = clock
        self._state_url = policy.state
        self._queue = WaitQueue(policy.queue, clock)
        self._store: MemoryLimitStore | RedisLimitStore
        if policy.state:
            from gateway.state.limits import redis as store

            self._store = store.RedisLimitStore(
                parse_address(policy.state.reveal()), clock, self._queue, workers, self._accounts
            )
            sharing = self._store.budgets
            self._store.refuses = policy.on_state_outage == "refuse"
        else:
            self._store = MemoryLimitStore(clock, self._queue)
        self._admission = QueuedAdmission(self._store, self._queue, clock)
        self._breaker = CircuitBreaker(self._store, clock)
        self._kept = RetainedSlots(self._store)
        self._budgets = BudgetManager(self._accounts, sharing, self._admission, self._queue, clock, on_threshold)
        self._routes = TargetTable(policy)
        self._tenants: dict[str, TenantLimits] = {}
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
        if not isinstance(self._store, MemoryLimitStore):
            self._store.refuses = policy.on_state_outage == "refuse"

    async def admit(self, request: AdmissionRequest) -> Permit | Refusal:
        """Waits up to `ask.max_wait`. Every grant must be settled."""
        tenant = request.tenant
        own = self._tenants.get(tenant.name)
        if own is None or own.tenant is not tenant:
            own = self._tenants[tenant.name] = TenantLimits(tenant)
        route = self._routes.find(request.target.provider.name, request.upstream_model)
        gates = own.gates + self._routes.gates(route, request.target)
        if own.limits_users:
            gates = limits_of_user(tenant.name, request.user, tenant.user_limits) + gates
        costs = costs_of(request, gates, route.typical_output)
        if isinstance(costs, RateLimit):
            return Refusal("too_large", costs.description, costs.id, None, 0, costs.callers)
        request_id = request.lease.rpartition(".")[0] or request.lease
        if not request.first:
            costs = self._kept.still_needed(request_id, costs)
        claim = Reservation(request_id, request.lease, route.health_scope(request.billed), request.model.circuit, costs)
        claim.tenant, claim.is_last_resort = tenant.name, request.is_last_resort
        self._breaker.check_for_stall(claim)
        if request.spender and request.billed:
            verdict = await self._budgets.admit(request, request.spender, claim, route)
        else:
            verdict = await self._admission.admit(request, claim, route)
        if own.has_slots and isinstance(verdict, Permit):
            self._kept.note_grant(request_id)
        return verdict

    def condition(self, provider: str, model: str, tenant: Tenant, *, billed: bool) -> TargetCondition:
        return self._breaker.condition(self._routes.find(provider, model).health_scope(billed), tenant.name)

    def is_circuit_open(self, provider: str, model: str, tenant: Tenant, *, billed: bool) -> bool:
        return self._breaker.is_open(self._routes.find(provider, model).health_scope(billed), tenant.name)

    def note_sent(self, permit: Permit) -> None:
        self._breaker.note_sent(permit)

    def note_first_content(self, permit: Permit) -> None:
        self._breaker.note_answer(permit)

    def observe_headers(
        self, permit: Permit, headers: Mapping[str, str], retry_after: float | None, healthy: bool
    ) -> None:
        """`retry_after` pauses the target. `healthy` from a probe ends a pause."""
        request, claim = permit.request, permit.claim
        if retry_after is not None and retry_after > 0:
            self._store.pause(claim.route, min(retry_after, LONGEST_PAUSE), claim.probe)
            claim.probe &= int(Probe.CIRCUIT)
        elif healthy and claim.probe & Probe.PAUSE:
            self._store.pass_probe(claim.route, claim.tenant, int(Probe.PAUSE))
            claim.probe &= int(Probe.CIRCUIT)  # A long stream must not end a later pause as well.
        if not request.billed or not (quotas := read_quotas(headers)):
            return
        route = permit.route
        route.learn(quotas)
        # The figures date from the call's arrival, and the provider has been refilling since.
        age = self._clock.now() - permit.granted_at
        remaining = [
            (gate, left)
            for gate in self._routes.gates(route, request.target)
            for quota in quotas
            if gate.kind == quota.kind and gate.scope == route.scope and quota.remaining is not None
            if (left := quota.remaining + age * gate.rate) < gate.capacity
        ]
        if remaining:
            self._store.tighten(remaining)

    def settle(self, permit: Permit, result: AttemptResult) -> None:
        if permit.settled:
            return
        permit.settled = True
        request, claim = permit.request, permit.claim
        if result.usage and result.health == "ok" and request.billed:
            route = permit.route
            route.typical_output += (min(result.usage.output_tokens, 1_000_000) - route.typical_output) / 8
        ending: HealthSignal = "unsent" if result.health == "neutral" and not result.reached else result.health
        self._breaker.note_end(permit, ending)
        self._admission.count_reserving(claim, -1)
        self._budgets.settle(claim, result)
        kept = self._kept.take_from(claim) if result.may_go_on else None
        self._store.settle(claim, corrections_of(request, claim.costs, result), ending)
        if kept:
            self._store.keep(kept)
        elif not result.may_go_on:
            self._kept.release(claim.request_id)

    def note_recorded(self, request_id: str) -> None:
        """Call this in the same step as `ledger.finish`, for every call that was ever admitted."""
        self._kept.release(request_id)
        self._budgets.note_recorded(request_id)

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

    async def budget_statuses(
        self,
        tenant: Tenant | None,
        key_name: str | None = None,
        user: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> list[BudgetStatus]:
        """All of a tenant's budgets, or for None the whole gateway's. The rest picks the value under `each`."""
        spender = Spender(tenant or Tenant(""), key_name, user, tags or {}, self._clock.wall())
        return await self._budgets.budget_statuses([(budget, spender) for budget in self._accounts.budgets_of(tenant)])

    async def refresh_budget_statuses(self, tenants: Iterable[Tenant | None]) -> None:
        """Brings `known_standings` up to date, with one round trip to Redis."""
        await self._budgets.refresh(self._budgets.fixed(tenants))

    def cached_budget_statuses(self, tenants: Iterable[Tenant | None]) -> list[BudgetStatus]:
        """As this worker last heard them. Leaves out budgets under `each`, whose values callers make up."""
        return self._budgets.cached_budget_statuses(self._budgets.fixed(tenants))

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

    def status(self) -> AdmissionStatus:
        redis_up = self._store.available if self._state_url else None
        return AdmissionStatus(redis_up, self._store.workers, self._queue.room.calls, self._queue.room.bytes)

    async def snapshot(self) -> AdmissionSnapshot:
        return await take_snapshot(self.status(), self._policy, self._routes, self._store, self._breaker, self._clock)

    def clear_pause(self, provider: str, model: str) -> None:
        route = self._routes.find(provider, model)
        for scope in map(route.health_scope, (True, False)):
            self._store.pass_probe(scope, EVERYONE, int(Probe.PAUSE))

    def clear_circuit(self, provider: str, model: str) -> None:
        route = self._routes.find(provider, model)
        for scope in map(route.health_scope, (True, False)):
            self._breaker.clear(scope)
