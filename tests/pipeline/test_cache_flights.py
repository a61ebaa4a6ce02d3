import asyncio
from collections import Counter

from tests.pipeline.rig import FIRST, SECOND
from tests.pipeline.test_cache import cached
from tests.support.provider import HANG
from tests.support.replies import chat_body, says_error, says_json

SLOW = says_json(chat_body(), before=10)


async def crowd(gateway, count=20, **first):
    others = (gateway.call(temperature=0, stream=False) for _ in range(count - 1))
    clients = await asyncio.gather(gateway.call(temperature=0, **first), *others)
    return Counter((client.record["outcome"], client.record["cache"]) for client in clients)


async def test_identical_calls_make_one_provider_call(rig):
    gateway = rig(cached())
    gateway.script("first", SLOW)
    assert await crowd(gateway) == {("ok", "miss"): 1, ("ok", "hit"): 19}
    assert (gateway.times, gateway.now()) == ([0], 10)


async def test_one_other_takes_over_when_the_first_caller_leaves(rig):
    gateway = rig(cached())
    gateway.script("first", SLOW)
    assert await crowd(gateway, leave_after=3) == {("cancelled", "miss"): 1, ("ok", "miss"): 1, ("ok", "hit"): 18}
    assert gateway.times == [0, 3]


async def test_one_other_takes_over_when_the_first_call_fails(rig):
    gateway = rig(cached())
    gateway.script("first", says_error(500, before=3), SLOW)
    assert await crowd(gateway) == {("error", "miss"): 1, ("ok", "miss"): 1, ("ok", "hit"): 18}
    assert gateway.times == [0, 3]


async def test_calls_that_all_fail_do_not_queue_one_behind_another(rig):
    gateway = rig(cached())
    gateway.script("first", says_error(400, before=1))
    assert await crowd(gateway, 100) == {("error", "miss"): 100}
    assert gateway.times[:3] == [0, 1, 2] and gateway.now() <= 10


async def test_a_waiter_that_leaves_disturbs_nobody(rig):
    gateway = rig(cached())
    gateway.script("first", SLOW)
    clients = await asyncio.gather(*(gateway.call(temperature=0, leave_after=after) for after in (None, 1, None)))
    assert ([client.record["outcome"] for client in clients], gateway.times) == (["ok", "cancelled", "ok"], [0])


async def test_a_waiter_keeps_half_of_its_time_for_itself(rig):
    gateway = rig(cached(model={"timeouts": {"total": "60s"}}))
    gateway.script("first", says_json({}, before=HANG), SLOW)
    assert await crowd(gateway, 2) == {("timeout", "miss"): 1, ("ok", "miss"): 1}
    assert gateway.times == [0, 30]


async def test_nobody_waits_twice_for_answers_that_are_not_kept(rig):
    gateway = rig(cached(FIRST, SECOND))
    gateway.script("first", says_error(500))
    gateway.script("second", SLOW)
    assert (await crowd(gateway, 5), gateway.now()) == ({("ok", "miss"): 5}, 20)


async def test_the_number_of_waiters_is_bounded(rig):
    gateway = rig(cached(queue={"max_calls": 3}))
    gateway.script("first", SLOW)
    assert await crowd(gateway, 6) == {("ok", "miss"): 3, ("ok", "hit"): 3}


async def test_an_answer_in_flight_during_a_purge_reaches_only_its_own_caller(rig):
    gateway = rig(cached())
    gateway.script("first", says_json(chat_body("stale"), before=10), says_json(chat_body("fresh")))
    first = asyncio.create_task(gateway.call(temperature=0))
    await asyncio.sleep(1)
    await gateway.runtime.cache.purge(tenant="one")
    during, after = await gateway.call(temperature=0), await gateway.call(temperature=0)
    assert "stale" in (await first).text and "fresh" in during.text and "fresh" in after.text
