"""Seeded mixes of kills, restarts, partitions and outages. Greedy callers never pass a cap, and in the end the count
is the ledger's and all that is left can be used."""

import asyncio
import random

import pytest

from gateway.state.admission import Permit
from gateway.state.budgets import reader, reserve
from tests.state.bank import Replicas, budget
from tests.state.world import eventually

LIMIT, USER_LIMIT = 100_000, 40_000
USERS = ("ann", "bo", "cy", "di")


class FaultyRun:
    def __init__(self, bank, partition, redis, seed):
        self.bank, self.partition, self.redis, self.chance = bank, partition, redis, random.Random(seed)
        self.flying, self.spent, self.cut_off, self.snapshot = [], dict.fromkeys(USERS, 0), set(), None

    def any_worker(self):
        return self.chance.choice(self.bank.world.workers)

    async def call(self):
        async def admit(worker, user, worst_case):
            verdict = await self.bank.admit(worst_case, on=worker, user=user, least_cost=1 + worst_case // 50)
            if isinstance(verdict, Permit):
                self.flying.append(verdict)
                most = dict(self.spent)
                for permit in self.flying:
                    most[permit.request.spender.user] += permit.reserved
                assert sum(most.values()) <= LIMIT and most[user] <= USER_LIMIT

        sizes = [self.chance.choice((300, 3000, 3000, LIMIT)) for _ in range(3)]
        await asyncio.gather(*(admit(self.any_worker(), self.chance.choice(USERS), size) for size in sizes))

    async def finish(self):
        for permit in self.chance.sample(self.flying, min(3, len(self.flying))):
            self.end(permit, self.bank.finish)

    def end(self, permit, book):
        self.flying.remove(permit)
        book(permit, cost := permit.reserved * self.chance.choice((0, 1, 3, 10)) // 10)
        self.spent[permit.request.spender.user] += cost

    async def restart(self):
        worker, is_killed = self.any_worker(), self.chance.random() < 0.6
        if is_killed:
            await self.bank.kill(worker)
        for permit in [permit for permit in self.flying if self.bank.worker_of(permit) is worker]:
            self.end(permit, self.bank.lose if is_killed else self.bank.finish)
        self.bank.journals[worker].lags = False
        if not is_killed:
            await self.bank.stop(worker)
        starting = self.bank.add_worker(data_dir=self.bank.journals[worker].folder)
        if worker in self.cut_off:
            self.cut_off.remove(worker)
            self.cut_off.add(await self.partition.start_cut_off(starting))
        else:
            await starting

    async def cut_or_mend(self):
        if (worker := self.any_worker()) in self.cut_off:
            await self.partition.mend(worker)
        else:
            await self.partition.cut(worker)
            self.bank.world.end_lease(worker._session._worker_id)
        self.cut_off ^= {worker}

    async def mend(self):
        await self.partition.mend(*self.cut_off)
        self.cut_off.clear()
        self.bank.books.is_away = False

    async def stop_or_start_database(self):
        self.bank.books.is_away ^= True

    async def lag_or_catch_up(self):
        self.bank.journals[self.any_worker()].lags ^= True

    async def take_snapshot(self):
        keys = self.redis.keys(f"{self.bank.world.prefix}spend:*")
        self.snapshot = {key: self.redis.dump(key) for key in keys}

    async def lose_redis(self):
        """It comes back empty or from a snapshot, as another server."""
        connected = set(self.bank.world.workers) - self.cut_off
        await self.partition.cut(*connected)
        self.bank.world.empty_redis()
        if self.snapshot and self.chance.random() < 0.5:
            for key, value in self.snapshot.items():
                self.redis.restore(key, 600_000, value)
            self.redis.hset(f"{self.bank.world.prefix}spend:epoch", "server", "another")
        await self.partition.mend(*connected)

    async def beat(self):
        await self.bank.beat(self.chance.choice((2, 2, 40)))


STEPS = {"call": 10, "finish": 8, "beat": 4, "restart": 2, "cut_or_mend": 2, "mend": 2}
STEPS |= {"stop_or_start_database": 1, "lag_or_catch_up": 1, "take_snapshot": 1, "lose_redis": 1}


@pytest.mark.parametrize("seed", range(8))
async def test_no_mix_of_faults_passes_a_cap_or_leaves_spend_counted_twice(
    redis_world, shared_redis, partition, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(reader, "PER_VALUE_PAUSE", 0)
    bank = Replicas(redis_world, tmp_path)
    await bank.replicas(budget(LIMIT, alerts=()), budget(USER_LIMIT, each="user", alerts=()), names="abc")
    run = FaultyRun(bank, partition, shared_redis.client, seed)
    with monkeypatch.context() as patch:
        patch.setattr(reserve, "RETRY_PAUSES", (0.001, 0.002))
        for step in run.chance.choices(list(STEPS), list(STEPS.values()), k=80):
            await getattr(run, step)()

    await run.mend()
    while run.flying:
        await run.finish()
    for journal in bank.journals.values():
        journal.lags = False
    await bank.beat(40)
    await eventually(lambda: all(worker._sync.is_ready for worker in bank.world.workers))
    total = sum(run.spent.values())
    for user, spent in run.spent.items():
        await bank.spent_exactly(total, user=user, on=run.any_worker())
        await bank.spent_exactly(spent, index=1, user=user, on=run.any_worker())
        assert await bank.usable(run.any_worker(), LIMIT, user=user) == min(LIMIT - total, USER_LIMIT - spent)
