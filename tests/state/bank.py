"""A world with budgets: a calendar, a ledger, and calls that go through it as the pipeline's do."""

import asyncio
import itertools
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from gateway.config.policy import Tenant
from gateway.model.budget import Budget
from gateway.model.clock import Clock
from gateway.state.asks import Grant, Result
from gateway.state.budgets.terms import Spender
from tests.state.world import eventually

UTC = ZoneInfo("UTC")


def budget(limit, per="day", tenant="acme", timezone=UTC, **more):
    return Budget(tenant, limit, per, timezone, **more)


def moment(text):
    return datetime.fromisoformat(text).timestamp()


class Books:
    """A ledger. A reading sees the records as they were when it began."""

    def __init__(self):
        self.records, self.readings, self.is_away = [], 0, False
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    def add(self, spender, cost, upper_bound=0):
        self.records.append((spender, cost, max(cost, upper_bound)))

    def total(self, tenant, field, value, start, end, upper_bounds):
        return sum(
            upper_bound if upper_bounds else cost
            for who, cost, upper_bound in self.records
            if tenant in (None, who.tenant.name) and start <= who.at < end
            if field is None or who.value_of(field) == value
        )

    async def spent(self, *subject):
        self.readings += 1
        if self.is_away:
            raise ConnectionError
        total = self.total(*subject)
        await self.may_answer.wait()
        return total


class Bank:
    def __init__(self, world):
        self.world, self.books, self.alerts = world, Books(), []
        self.wall = moment("2031-01-15T12:00Z")
        world.clock = Clock(now=lambda: world.now, wall=lambda: self.wall)
        self._numbers = itertools.count()
        self._books_of, self._calls = {}, {}

    def configure(self, *budgets, **limits):
        self.tenant = Tenant("acme", budgets=tuple(one for one in budgets if one.tenant))
        overall = tuple(one for one in budgets if not one.tenant)
        policy = self.world.configure(**limits)
        self.world.policy = replace(policy, tenants={"acme": self.tenant}, budgets=overall)
        for worker in self.world.workers:
            worker.apply(self.world.policy)

    async def start(self, *budgets, **limits):
        self.configure(*budgets, **limits)
        return await self.add_worker()

    async def add_worker(self, books=None, **options):
        books = books or self.books
        worker = await self.world.add_worker(spent=books.spent, on_threshold=self.alerts.append, **options)
        self._books_of[worker] = books
        if self.world.url and worker.status().redis_up:
            await eventually(lambda: all(one.status().workers >= len(self.world.workers) for one in self.world.workers))
        return worker

    async def stop(self, worker):
        """Its calls in flight are never settled."""
        self.world.workers.remove(worker)
        await worker.close()

    def spender(self, tenant=None, **who):
        return Spender(tenant or self.tenant, at=self.wall, **who)

    async def admit(self, worst_case, on=None, max_wait=0, after=None, least_cost=None, **who):
        """`after` is the call's earlier attempt."""
        worker, spender = on or self.world.workers[0], after.ask.spender if after else self.spender(**who)
        ask = self.world.ask(spender.tenant, spender=spender, worst_case=worst_case, max_wait=max_wait)
        ask.least_cost = least_cost
        ask.lease = after.ask.lease + "1" if after else f"req{next(self._numbers)}.0"
        verdict = await worker.admit(ask)
        if isinstance(verdict, Grant):
            self._calls.setdefault(ask.lease.split(".")[0], (worker, []))
        return verdict

    async def grant(self, worst_case, **options):
        verdict = await self.admit(worst_case, **options)
        assert isinstance(verdict, Grant), verdict
        return verdict

    async def enqueue(self, worst_case, on=None, max_wait=1000, **who):
        worker = on or self.world.workers[0]
        before = worker.status().queued_calls
        task = asyncio.create_task(self.admit(worst_case, worker, max_wait, **who))
        self.world.tasks.append(task)
        await eventually(lambda: task.done() or worker.status().queued_calls > before)
        assert not task.done(), task.result()
        return task

    def worker_of(self, grant):
        return self._calls[grant.ask.lease.split(".")[0]][0]

    def settle(self, grant, cost, upper_bound=0):
        worker, attempts = self._calls[grant.ask.lease.split(".")[0]]
        attempts.append((cost, upper_bound))
        worker.settle(grant, Result(None, True, "ok", cost, upper_bound))

    def finish(self, grant, cost=None, upper_bound=0):
        if cost is not None:
            self.settle(grant, cost, upper_bound)
        request_id = grant.ask.lease.split(".")[0]
        worker, attempts = self._calls.pop(request_id)
        for attempt in attempts:
            self._books_of[worker].add(grant.ask.spender, *attempt)
        worker.booked(request_id)

    def lose(self, grant, cost):
        """What the ledger books for a call of a dead worker."""
        worker, attempts = self._calls.pop(grant.ask.lease.split(".")[0])
        for attempt in (*attempts, (cost, 0)):
            self._books_of[worker].add(grant.ask.spender, *attempt)

    async def spend(self, cost, **options):
        self.finish(await self.grant(cost, **options), cost)
        await self.world.sync()

    async def balance(self, index=0, on=None, **who):
        await self.world.sync()
        standing = (await (on or self.world.workers[0]).standings(self.tenant, **who))[index]
        return standing.spent, standing.held

    async def becomes(self, expected, **options):
        async with asyncio.timeout(20):
            while await self.balance(**options) != expected:  # noqa: ASYNC110
                await asyncio.sleep(0.002)

    async def outlive_leases(self):
        """Moves on by more than a lease, with the heartbeats that the living workers would have had."""
        for _ in range(3):
            await self.world.advance(7)
            for worker in self.world.workers if self.world.url else ():
                await worker._store._redis.ask(worker._store._session._beat)
                worker._store.on_beat()
        await self.world.sync()
