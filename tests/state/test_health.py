import asyncio

import pytest

from gateway.state.asks import Refusal
from gateway.state.snapshot import TargetHealth
from tests.state.world import FAILED, NEUTRAL, OK, UNSENT, tenant


async def end_calls(world, *results):
    for result in results:
        world.workers[0].settle(await world.grant(), result)
    await world.hear_notices()


async def test_five_failures_in_a_row_open_the_circuit(world):
    traffic = await world.start()
    await end_calls(world, *[FAILED] * 4, OK, *[FAILED] * 4, NEUTRAL, FAILED)
    refusal = Refusal(
        "circuit_open", "the open circuit of model m at provider p", "model m at provider p circuit", 10, 0, False
    )
    assert await world.admit(max_wait=60) == refusal
    assert (await traffic.snapshot()).targets == [TargetHealth("p", "m", 5, True, 10, 0)]
    await world.grant(upstream_model="other")
    traffic.clear_circuit("p", "m")
    assert await world.count_grants(3) == 3


async def test_callers_mistakes_open_no_circuit(world):
    await world.start()
    await end_calls(world, *[NEUTRAL, UNSENT] * 20)
    assert await world.count_grants(3) == 3


async def test_an_open_circuit_is_probed_by_one_call_at_a_time(world):
    traffic = await world.start()
    early = await world.grant()
    await end_calls(world, *[FAILED] * 5)
    traffic.observe(early, {}, None, True)
    traffic.settle(early, OK)
    for _ in range(2):
        assert await world.count_grants(5) == 0
        await world.advance(10)
        await end_calls(world, NEUTRAL, FAILED)
    await world.advance(10)
    probe = await world.grant()
    assert await world.count_grants(5) == 0
    traffic.observe(probe, {}, None, True)
    assert await world.count_grants(5) == 5


async def test_streams_that_start_well_and_break_open_the_circuit(world):
    traffic = await world.start()
    for breaks_needed in (5, 1):
        for _ in range(breaks_needed):
            grant = await world.grant()
            traffic.observe(grant, {}, None, True)
            traffic.settle(grant, FAILED)
        assert (await world.admit()).reason == "circuit_open"
        await world.advance(10)


async def test_a_pause_holds_all_calls_and_follows_the_latest_end(world):
    traffic = await world.start()
    grants = [await world.grant() for _ in range(4)]
    for grant, hint in zip(grants, (1, 4, 2, None), strict=True):
        traffic.observe(grant, {}, hint, hint is None)
    traffic.settle(grants[3], OK)
    refusal = Refusal(
        "paused", "the pause that model m at provider p asked for", "model m at provider p pause", 4, 0, False
    )
    assert await world.admit(tenant("globex"), max_wait=3) == refusal
    await world.advance(4)
    assert await world.count_grants(5) == 5


async def test_a_long_pause_is_probed_every_minute(world):
    traffic = await world.start()
    traffic.observe(await world.grant(), {}, 86_400, False)
    assert (await world.admit(max_wait=10)).retry_after == pytest.approx(86_400)
    await world.advance(60)
    await end_calls(world, UNSENT, NEUTRAL)
    assert await world.count_grants(5) == 0
    await world.advance(60)
    traffic.observe(await world.grant(), {}, None, True)
    assert await world.count_grants(5) == 5


async def test_a_probe_can_shorten_a_pause(world):
    traffic = await world.start()
    traffic.observe(await world.grant(), {}, 86_400, False)
    await world.advance(60)
    traffic.observe(await world.grant(), {}, 2, False)
    assert (await world.admit()).retry_after == 2


async def test_clearing_a_pause_wakes_those_who_wait(world):
    traffic = await world.start()
    traffic.observe(await world.grant(), {}, 50, False)
    await world.hear_notices()
    waiting = [await world.enqueue() for _ in range(3)]
    traffic.clear_pause("p", "m")
    grants = await asyncio.wait_for(asyncio.gather(*waiting), 10)
    assert {grant.waited_for for grant in grants} == {"model m at provider p pause"}


async def test_a_429_for_counting_tokens_does_not_pause_generation(world):
    traffic = await world.start()
    traffic.observe(await world.grant(billed=False), {"x-ratelimit-limit-requests": "1"}, 30, False)
    assert (await world.admit(billed=False)).reason == "paused"
    assert await world.count_grants(3) == 3


async def test_a_call_does_not_queue_for_a_target_that_is_down(world):
    await world.start(concurrency=1)
    await end_calls(world, *[FAILED] * 5)
    await world.grant(upstream_model="other")
    await world.enqueue(upstream_model="other")
    assert (await asyncio.wait_for(world.admit(max_wait=1000), 10)).reason == "circuit_open"
