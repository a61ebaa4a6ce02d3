"""Heartbeats keep a worker's figures fresh without reading every tenant's account."""

from dataclasses import replace

import pytest

from gateway.config.policy import Tenant
from gateway.state.redis import accounts, watch
from gateway.state.redis.batcher import Batcher
from tests.state.bank import Bank, budget
from tests.state.world import eventually

CHUNK = 2
TENANTS = [Tenant(f"t{number}", budgets=(budget(100, tenant=f"t{number}"),)) for number in range(12)]


class Fleet:
    """`idle` has had a call of every tenant. Its heartbeats happen only when a test asks for one."""

    def __init__(self, bank, client):
        self.bank, self.client, self.batches = bank, client, []
        self.idle, self.busy = bank.world.workers

    async def beat(self):
        """The tenants whose accounts it read."""
        await self.bank.world.advance(2)
        for worker in (self.idle, self.busy):
            await worker._store._redis.ask(worker._store._session._beat)
        self.batches.clear()
        self.idle._store.on_beat()
        await self.idle._store.budgets._watch._task
        await self.idle._store.budgets.synced(20)
        await self.bank.world.sync()
        return {key.split(":")[1] for batch in self.batches for key in batch}

    async def spend(self, cost, tenants):
        for tenant in tenants:
            await self.bank.spend(cost, on=self.busy, tenant=tenant)

    def known(self, figure="spent"):
        by_tenant = {one.subject.tenant: getattr(one, figure) for one in self.idle._accounts.few()}
        return [by_tenant[tenant.name] for tenant in TENANTS]

    @property
    def changes(self):
        return f"{self.bank.world.prefix}budgets:changes"


@pytest.fixture
async def fleet(redis_world, shared_redis, monkeypatch):
    for module in (accounts, watch):
        monkeypatch.setattr(module, "CHUNK", CHUNK)
    bank = Bank(redis_world)
    bank.configure()
    redis_world.policy = replace(redis_world.policy, tenants={tenant.name: tenant for tenant in TENANTS})
    for _ in range(2):
        await bank.add_worker()
    fleet, exchange = Fleet(bank, shared_redis.client), Batcher.exchange

    async def spy(self, connection, operations):
        fleet.batches.append([key for one in operations if one[0] == "figures" for key, _ in one[1]])
        return await exchange(self, connection, operations)

    monkeypatch.setattr(Batcher, "exchange", spy)
    for tenant in TENANTS:
        await bank.spend(1, on=fleet.idle, tenant=tenant)
    await fleet.beat()
    return fleet


async def test_a_heartbeat_reads_what_changed_and_one_chunk_of_the_rest(fleet):
    assert await fleet.beat() == {"t8", "t9"}
    await fleet.spend(30, TENANTS[:3])
    assert await fleet.beat() == {"t0", "t1", "t2", "t6", "t7"}
    assert fleet.known() == [31] * 3 + [1] * 9


async def test_a_share_in_an_outage_allows_for_what_others_spent_and_hold(fleet):
    await fleet.spend(39, TENANTS[:1])
    await fleet.bank.grant(20, on=fleet.busy, tenant=TENANTS[0])
    await fleet.beat()
    fleet.idle._store._redis.suspend()
    assert (await fleet.bank.admit(21, on=fleet.idle, tenant=TENANTS[0])).budget.left == 20


@pytest.mark.parametrize("fault", ["evicted", "too old", "clock set far back"])
async def test_without_a_whole_list_of_changes_all_are_read_a_chunk_at_a_time(fleet, fault):
    if fault == "clock set far back":
        await fleet.bank.world.advance(-15)
    await fleet.spend(30, TENANTS[:3])
    if fault == "evicted":
        fleet.client.delete(fleet.changes)
    if fault == "too old":
        await fleet.bank.world.advance(9)
    assert len(await fleet.beat()) == len(TENANTS)
    assert fleet.known() == [31] * 3 + [1] * 9
    assert max(map(len, fleet.batches)) <= 2 * CHUNK  # The chunk whose turn it is may ride with another.


async def test_a_dead_workers_holds_are_seen_to_lapse_on_a_quiet_account(fleet):
    await fleet.bank.grant(20, on=fleet.busy, tenant=TENANTS[0])
    await fleet.beat()
    assert fleet.known("others_held")[0] == 20
    for _ in range(10 + len(TENANTS) // CHUNK):
        await fleet.beat()
    assert fleet.known("others_held")[0] == 0


async def test_spend_that_its_own_worker_does_not_announce_raises_the_alert_within_a_heartbeat(fleet):
    fleet.busy._budgets._alerts._on_threshold = None
    await fleet.spend(80, TENANTS[:1])
    await fleet.beat()
    await eventually(lambda: fleet.bank.alerts)
    assert [alert.threshold for alert in fleet.bank.alerts] == [80]


async def test_the_list_of_changes_is_bounded_and_kept_only_while_a_worker_asks(fleet):
    await fleet.spend(1, TENANTS[:3])
    assert fleet.client.zcard(fleet.changes) == 3 + 2
    for _ in range(6):
        await fleet.beat()
    assert fleet.client.zrange(fleet.changes, 0, -1) == [b"start", b"asked"] and fleet.client.ttl(fleet.changes) > 0
    fleet.client.delete(fleet.changes)
    await fleet.spend(1, TENANTS[:3])
    assert not fleet.client.exists(fleet.changes)


@pytest.mark.parametrize("seconds", [1, 5, 11])
async def test_a_change_is_not_missed_when_the_clock_is_set_back_a_little(fleet, seconds):
    await fleet.bank.world.advance(-seconds)
    await fleet.spend(30, TENANTS[:3])
    await fleet.beat()
    assert fleet.known() == [31] * 3 + [1] * 9


async def test_heartbeats_are_cheap_again_soon_after_the_clock_is_set_far_back(fleet):
    await fleet.bank.world.advance(-600)
    await fleet.beat()
    assert len(await fleet.beat()) == CHUNK


async def test_all_are_read_after_an_outage_since_another_server_has_another_list(fleet):
    await fleet.beat()
    await fleet.spend(30, TENANTS[:3])
    await fleet.bank.world.sync()
    fleet.client.zrem(fleet.changes, *(account.key for account in fleet.idle._accounts.few()))
    fleet.idle._store.on_down()
    await fleet.beat()
    assert fleet.known() == [31] * 3 + [1] * 9
