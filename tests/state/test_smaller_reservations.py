"""A call whose worst case does not fit is held at less, if it names a least cost."""

import pytest

from tests.state.bank import Bank, budget


@pytest.mark.parametrize("scale", [1, 2**55 + 1])
async def test_a_hold_is_the_worst_case_or_the_least_cost_and_half_of_the_rest(world, scale):
    bank = Bank(world)
    await bank.start(budget(5000 * scale, "week"), budget(1001 * scale), budget(1, "month", on_limit="warn"))
    whole = await bank.permit(400 * scale, least_cost=100 * scale)
    lowered = await bank.permit(700 * scale, least_cost=100 * scale)
    assert (whole.reserved, lowered.reserved) == (400 * scale, 100 * scale + 501 * scale // 2)
    assert await bank.balance() == (0, whole.reserved + lowered.reserved)
    assert (await bank.admit(700 * scale, least_cost=300 * scale)).reason == "over_budget"
    bank.finish(lowered, 7)
    assert await bank.balance() == (7, whole.reserved)


async def test_a_call_waits_for_its_least_cost_and_is_sized_when_it_fits(world):
    bank = Bank(world)
    await bank.start(budget(100))
    first = await bank.permit(95)
    waiting = await bank.enqueue(500, least_cost=20)
    bank.finish(first, 40)
    assert (await waiting).reserved == 40


async def test_a_budget_that_only_warns_caps_nothing(world):
    bank = Bank(world)
    worker = await bank.start(budget(10, on_limit="warn"), budget(10, only=("user", "ann")))
    assert (await bank.permit(500, least_cost=20)).reserved == 500
    assert not worker.is_capped(bank.spender())
    assert worker.is_capped(bank.spender(user="ann"))
