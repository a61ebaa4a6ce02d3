import asyncio

import pytest

from gateway.state.asks import Grant
from gateway.state.redis.batcher import Batcher
from tests.state.bank import Bank, Books, budget
from tests.state.world import eventually
from tests.support.redis_server import RedisServer


@pytest.fixture
def bank(redis_world):
    return Bank(redis_world)


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def own_bank(server, worlds, quick_beats):
    """On a server that the test may empty or stop."""
    return Bank(worlds(server.url))


async def redis_is(up, bank):
    await eventually(lambda: all(worker.status().redis_up is up for worker in bank.world.workers))


async def count_grants(bank, worker, calls=30):
    return sum(isinstance(verdict, Grant) for verdict in [await bank.admit(10, on=worker) for _ in range(calls)])


async def test_replicas_share_holds_and_wake_each_other(bank):
    first, second = await bank.start(budget(35)), await bank.add_worker()
    verdicts = await asyncio.gather(*(bank.admit(10, on=worker) for worker in (first, second) * 10))
    grants = [verdict for verdict in verdicts if isinstance(verdict, Grant)]
    assert len(grants) == 3
    waiter = await bank.enqueue(10, on=second if bank.worker_of(grants[0]) is first else first)
    bank.finish(grants[0], 1)
    assert isinstance(await asyncio.wait_for(waiter, 10), Grant)


async def test_a_call_takes_one_operation_to_admit_and_one_to_settle(bank, monkeypatch):
    await bank.start(budget(1000), budget(100, each="user"), budget(1000, tenant=None))
    await bank.spend(1)
    batches, exchange = [], Batcher.exchange

    async def spy(self, connection, operations):
        batches.append([operation[0] for operation in operations])
        return await exchange(self, connection, operations)

    monkeypatch.setattr(Batcher, "exchange", spy)
    await bank.spend(1, user="new")
    names = [name for batch in batches for name in batch]
    assert [name for name in names if name not in ("recall", "beat", "greet", "present", "figures")] == [
        "admit_held",
        "pay",
    ]


async def test_a_dead_replicas_holds_expire_and_its_lost_calls_count_once(bank):
    first, second = await bank.start(budget(100)), await bank.add_worker()
    await bank.spend(10, on=second)
    living, doomed = await bank.grant(20, on=first), await bank.grant(60, on=second)
    await bank.stop(second)
    bank.lose(doomed, 7)
    assert (await bank.admit(20)).reason == "over_budget"
    await bank.outlive_leases()
    assert (await bank.admit(84)).budget.spent == 17
    bank.finish(living, 5)
    assert await bank.balance(on=await bank.add_worker()) == (22, 0)


async def test_a_new_budget_counts_every_workers_calls_in_flight(bank):
    first, second = await bank.start(), await bank.add_worker()
    await bank.spend(10, on=second)
    failed = await bank.grant(20, on=second)
    bank.settle(failed, 3)
    retry = await bank.grant(20, on=second, after=failed)
    bank.configure(budget(100))
    await bank.balance(on=second)
    assert await bank.balance(on=first) == (13, 20)
    bank.finish(retry, 4)
    await bank.world.advance(60)
    assert [await bank.balance(on=worker) for worker in (first, second, first)] == [(17, 0)] * 3


async def test_a_call_read_from_the_ledger_before_its_report_arrives_counts_once(bank, monkeypatch):
    monkeypatch.setattr("gateway.state.redis.batcher._LINGER", 0.5)
    await bank.start(budget(100))
    grant = await bank.grant(50)
    second = await bank.add_worker()
    bank.finish(grant, 40)
    assert (await bank.admit(61, on=second)).budget.spent == 40
    assert await bank.balance() == (40, 0)


@pytest.mark.parametrize("was_applied", [True, False])
async def test_a_lost_settle_or_a_lost_reply_is_harmless(own_bank, monkeypatch, was_applied):
    bank = own_bank
    await bank.start(budget(100))
    grant, exchange = await bank.grant(50), Batcher.exchange

    async def lose_once(self, connection, operations):
        if all(operation[0] != "pay" for operation in operations):
            return await exchange(self, connection, operations)
        monkeypatch.setattr(Batcher, "exchange", exchange)
        if was_applied:
            await exchange(self, connection, operations)
        raise ConnectionError

    monkeypatch.setattr(Batcher, "exchange", lose_once)
    bank.finish(grant, 30)
    await eventually(lambda: Batcher.exchange is exchange)
    await redis_is(True, bank)
    await bank.world.sync()
    assert await bank.balance(on=await bank.add_worker(Books())) == (30, 0)


@pytest.mark.parametrize("ledgers", ["shared", "separate", "away"])
async def test_an_emptied_redis_refills_nothing_even_for_a_moment(own_bank, server, ledgers):
    bank = own_bank
    bank.configure(budget(100))
    bank.books.add(bank.spender(), 10)
    first, second = await bank.add_worker(), await bank.add_worker(Books() if ledgers == "separate" else None)
    await bank.spend(10, on=first)
    await bank.spend(20, on=second)
    failed = await bank.grant(30, on=second)
    bank.settle(failed, 5)
    retry = await bank.grant(30, on=second, after=failed)
    await bank.world.sync()
    bank.books.is_away = ledgers == "away"
    server.client.flushall()
    standing = (await bank.admit(26, on=first)).budget
    assert (standing.spent, standing.held) == (45, 30)
    bank.finish(retry, 1)
    assert await bank.balance() == (46, 0)


@pytest.mark.parametrize("loss", ["everything", "since a snapshot", "nothing", "epoch"])
async def test_what_a_departed_worker_spent_counts_once_after_redis_forgets(own_bank, server, loss):
    bank = own_bank
    first, second, departed = await bank.start(budget(1000)), await bank.add_worker(), await bank.add_worker()
    await bank.spend(40, on=departed)
    if loss == "since a snapshot":
        server.client.save()
    for worker, cost in ((departed, 60), (first, 1), (second, 2)):
        await bank.spend(cost, on=worker)
    await bank.stop(departed)
    bank.books.is_away = True  # A reading of a busy ledger lags, so it cannot be what mends the count.
    if loss == "nothing":
        server.client.save()
    if loss != "epoch":
        server.kill()
        await redis_is(False, bank)
    await bank.spend(10, on=first)
    await bank.spend(20, on=second)
    if loss != "epoch":
        server.start()
        await redis_is(True, bank)
    else:
        server.client.delete(*server.client.keys("*:budgets:epoch"))
    if loss == "since a snapshot":  # The roll call waits for the departed worker, so its time is cut short.
        for worker in (first, second):
            await worker._store.budgets.synced(20)
        server.client.delete("nothing", *server.client.keys("*:budgets:roll"))
    for worker in (first, second):
        await bank.spend(3, on=worker)
    assert await bank.balance() == (139, 0)


async def test_a_roll_call_from_before_an_outage_does_not_stand_in_for_the_one_after(own_bank, server, frozen):
    bank = own_bank
    worker = await bank.start(budget(100))
    await bank.spend(10)
    roll = server.client.keys("*:budgets:epoch")[0].replace(b"epoch", b"roll")
    async with frozen(server, bank.world):
        await redis_is(False, bank)
    # Nothing here yields, so the worker finds this when it is back: two of three had answered, long ago.
    server.client.hset(roll, mapping={"expected": 3, "another": 1, "a third": 1})
    server.client.expire(roll, 600)
    await redis_is(True, bank)
    await worker._store.budgets.synced(20)
    assert not server.client.hexists(roll, "another") and server.client.ttl(roll) <= 3


async def test_separate_ledgers_add_up_after_everything_restarts(own_bank, server, tmp_path):
    bank, folders = own_bank, {tmp_path / "a": Books(), tmp_path / "b": Books()}
    bank.configure(budget(100))
    for _ in range(2):
        workers = [await bank.add_worker(books, data_dir=folder) for folder, books in folders.items()]
        for worker in workers:
            await bank.spend(25, on=worker)
        last = await bank.balance()
        for worker in workers:
            await bank.stop(worker)
        server.client.flushall()
    assert last == (100, 0)


async def test_an_evicted_account_is_put_back(own_bank, server):
    await own_bank.start(budget(100))
    await own_bank.spend(95)
    server.client.delete(*server.client.keys("*:spend:*"))
    assert (await own_bank.admit(10)).budget.spent == 95


async def test_in_an_outage_each_worker_spends_its_share_and_it_counts_afterwards(own_bank, server):
    bank = own_bank
    first, second = await bank.start(budget(200)), await bank.add_worker()
    await bank.spend(80, on=first)
    await bank.balance(on=second)
    server.kill()
    await redis_is(False, bank)
    await bank.spend(20, on=first)
    assert [await count_grants(bank, worker) for worker in (first, second)] == [4, 6]
    assert (await bank.admit(10, on=first)).budget.is_share
    server.start()
    await redis_is(True, bank)
    standing = (await bank.admit(10, on=second)).budget
    assert (standing.spent, standing.held, standing.is_share) == (100, 100, False)


async def test_what_a_cut_off_worker_spent_counts_once_though_another_read_it_first(own_bank, monkeypatch):
    bank = own_bank
    first, second = await bank.start(budget(200)), await bank.add_worker()
    await bank.spend(20, on=second)
    exchange, cut_off = Batcher.exchange, second._store._redis

    async def partition(self, connection, operations):
        if self is cut_off:
            raise ConnectionError
        return await exchange(self, connection, operations)

    monkeypatch.setattr(Batcher, "exchange", partition)
    await eventually(lambda: not second.status().redis_up)
    await bank.spend(30, on=second)
    await bank.spend(1, on=first)
    monkeypatch.setattr(Batcher, "exchange", exchange)
    await redis_is(True, bank)
    await bank.spend(1, on=second)
    assert await bank.balance() == (52, 0)


async def test_overlapping_outages_never_lose_spend_and_count_at_most_the_smaller_twice(own_bank, monkeypatch):
    bank, exchange, cut_off = own_bank, Batcher.exchange, set()
    steady, early, late = await bank.start(budget(1000)), await bank.add_worker(), await bank.add_worker()

    async def partition(self, connection, operations):
        if self in cut_off:
            raise ConnectionError
        return await exchange(self, connection, operations)

    async def spend_alone(worker, cost):
        await bank.balance(on=worker)
        cut_off.add(worker._store._redis)
        await eventually(lambda: not worker.status().redis_up or worker._store.on_beat())
        await bank.spend(cost, on=worker)
        steady._accounts.doubts += 1  # so that it reads this from the ledger
        await bank.spend(1, on=steady)
        await bank.spend(1, on=steady)

    monkeypatch.setattr(Batcher, "exchange", partition)
    await bank.spend(10, on=steady)
    await spend_alone(early, 20)
    await spend_alone(late, 30)
    for worker in (early, late):
        cut_off.remove(worker._store._redis)
        await eventually(lambda worker=worker: worker.status().redis_up)
        await bank.spend(1, on=worker)
    spent, _ = await bank.balance()
    assert 66 <= spent <= 66 + 20


async def test_one_alert_is_raised_among_replicas_and_an_emptied_redis_repeats_none(own_bank, server):
    bank = own_bank
    workers = [await bank.start(budget(100)), await bank.add_worker()]
    for grant in [await bank.grant(45, on=worker) for worker in workers]:
        bank.finish(grant, 45)
    # Redis cannot decide between two claims if it is emptied between them.
    assert [await bank.balance(on=worker) for worker in workers] == [(90, 0)] * 2
    await eventually(lambda: bank.alerts and not any(worker._budgets._alerts._pending for worker in workers))
    server.client.flushall()
    workers.append(await bank.add_worker())
    await asyncio.gather(*(bank.admit(50, on=worker) for worker in workers))
    for worker in workers:
        await bank.stop(worker)
    assert [alert.threshold for alert in bank.alerts] == [80, 100]


async def test_every_key_expires_and_none_holds_a_users_name(own_bank, server):
    await own_bank.start(budget(10, each="user"))
    await own_bank.spend(9, user="annabel")
    await own_bank.grant(1, user="annabel")
    for number in range(5):
        own_bank.finish(await own_bank.grant(1, user=f"spends nothing {number}"), 0)
    await own_bank.world.sync()
    assert len(server.client.keys("*:spend:*")) == 2
    assert all(server.client.pttl(key) != -1 and b"annabel" not in key for key in server.client.scan_iter())


@pytest.mark.parametrize(
    ("policy", "memory", "warns"),
    [("volatile-lru", "1gb", True), ("noeviction", "1gb", False), ("allkeys-lru", 0, False)],
)
async def test_a_redis_that_may_evict_budgets_gets_a_warning(own_bank, server, caplog, policy, memory, warns):
    server.client.config_set("maxmemory-policy", policy, "maxmemory", memory)
    await own_bank.stop(await own_bank.start(budget(1)))
    assert ("may evict budget keys" in caplog.text) is warns
