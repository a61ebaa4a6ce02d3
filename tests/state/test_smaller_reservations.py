"""A call whose worst case does not fit reserves less, if it names a least cost."""

import pytest

from tests.state.budget_rig import BudgetRig, budget


@pytest.mark.parametrize("scale", [1, 2**55 + 1])
async def test_a_reservation_is_the_worst_case_or_the_least_cost_and_half_of_the_rest(world, scale):
    rig = BudgetRig(world)
    await rig.start(budget(5000 * scale, "week"), budget(1001 * scale), budget(1, "month", on_limit="warn"))
    whole = await rig.permit(400 * scale, least_cost=100 * scale)
    lowered = await rig.permit(700 * scale, least_cost=100 * scale)
    assert (whole.reserved, lowered.reserved) == (400 * scale, 100 * scale + 501 * scale // 2)
    assert await rig.balance() == (0, whole.reserved + lowered.reserved)
    assert (await rig.admit(700 * scale, least_cost=300 * scale)).reason == "over_budget"
    rig.finish(lowered, 7)
    assert await rig.balance() == (7, whole.reserved)


async def test_a_call_waits_for_its_least_cost_and_is_sized_when_it_fits(world):
    rig = BudgetRig(world)
    await rig.start(budget(100))
    first = await rig.permit(95)
    waiting = await rig.enqueue(500, least_cost=20)
    rig.finish(first, 40)
    assert (await waiting).reserved == 40


async def test_a_budget_that_only_warns_caps_nothing(world):
    rig = BudgetRig(world)
    worker = await rig.start(budget(10, on_limit="warn"), budget(10, only=("user", "ann")))
    assert (await rig.permit(500, least_cost=20)).reserved == 500
    assert [one.on_limit for one in worker.budgets.applying_to(rig.spender())] == ["warn"]
    assert [one.on_limit for one in worker.budgets.applying_to(rig.spender(user="ann"))] == ["warn", "refuse"]
