import asyncio
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from gateway.config.policy import QueueLimits, Tenant
from gateway.model.budget import Downgrade
from gateway.rules.budgets import budget_id
from gateway.state.admission import AttemptResult, Permit
from gateway.state.budgets import reader, reserve, table
from gateway.state.budgets.account import READ_RARELY, READ_SOON, READ_USUALLY
from gateway.state.budgets.types import TopUp
from tests.state.bank import Bank, budget, moment
from tests.state.world import eventually


@pytest.fixture
def bank(world):
    return Bank(world)


async def test_a_burst_takes_only_the_holds_that_fit(bank):
    await bank.start(budget(35))
    verdicts = await asyncio.gather(*(bank.admit(10) for _ in range(20)))
    permits = [verdict for verdict in verdicts if isinstance(verdict, Permit)]
    assert len(permits) == 3 and await bank.balance() == (0, 30) and bank.books.readings == 1
    for permit in permits:
        bank.finish(permit, 9)
    assert await bank.balance() == (27, 0)


async def test_a_refusal_names_the_budget_what_is_left_and_the_reset(bank):
    await bank.start(budget(1000, "month"), budget(10, each="user", name="trial", timezone=ZoneInfo("Asia/Kolkata")))
    await bank.spend(6, user="ann")
    await bank.permit(1, user="ann")
    refusal = await bank.admit(5, user="ann", max_wait=1000)
    assert (refusal.reason, refusal.applies_to_all_targets, refusal.waited) == ("over_budget", False, 0)
    budget_status = refusal.budget
    assert (budget_status.value, budget_status.limit, budget_status.spent, budget_status.held, budget_status.left) == (
        "ann",
        10,
        6,
        1,
        3,
    )
    assert budget_status.resets_at.isoformat() == "2031-01-16T00:00:00+05:30"
    assert refusal.description == 'the daily budget "trial" of user ann of tenant acme'
    assert await bank.balance() == (6, 1)


async def test_zero_means_zero_and_a_free_target_always_fits(bank):
    await bank.start(budget(0))
    assert (await bank.admit(1)).reason == "over_budget"
    bank.finish(await bank.permit(0), 7)  # an overrun
    await bank.permit(0)
    assert await bank.balance() == (7, 0)


async def test_the_hold_and_the_rate_limits_are_taken_together_or_not_at_all(bank):
    await bank.start(budget(10), concurrency=1)
    assert (await bank.admit(11)).reason == "over_budget"
    await bank.permit(1)
    assert (await bank.admit(1)).reason == "rate_limited"
    assert await bank.balance() == (0, 1)
    await bank.enqueue(1)
    assert (await asyncio.wait_for(bank.admit(11, max_wait=1000), 10)).reason == "over_budget"


async def test_settling_twice_changes_nothing(bank):
    admission = await bank.start(budget(10))
    permit = await bank.permit(5)
    bank.finish(permit, 3)
    admission.settle(permit, AttemptResult(None, True, "ok", 3))
    admission.note_recorded(permit.request.lease.split(".")[0])
    assert await bank.balance() == (3, 0)


async def test_amounts_past_two_to_the_53_are_exact(bank):
    limit = 2**70 + 1
    await bank.start(budget(limit))
    await bank.spend(2**69 + 999_999_999)
    await bank.spend(2**69 - 999_999_999)
    assert (await bank.admit(2)).budget.left == 1
    await bank.spend(1)
    assert await bank.balance() == (limit, 0)


async def test_scopes_count_only_their_own_calls(bank):
    admission = await bank.start(
        budget(10, each="user"),
        budget(10, only=("tag:team", "red")),
        budget(10, each="key"),
        budget(35, tenant=None),
    )
    await bank.spend(10, key_name="a", user="ann", tags={"team": "red"})
    await bank.spend(10, key_name="b", tags={"team": "blue"})
    for who, description in [
        ({"key_name": "c", "user": "ann"}, "of user ann"),
        ({"key_name": "c"}, "with no user"),
        ({"key_name": "c", "user": "bo", "tags": {"team": "red"}}, "of tag team=red"),
        ({"key_name": "a", "user": "bo"}, "of key a"),
    ]:
        assert description in (await bank.admit(1, **who)).description
    await bank.spend(10, tenant=Tenant("other"))
    assert (await bank.admit(6, key_name="c", user="bo")).description == "the daily budget of the whole gateway"
    assert [one.spent for one in await admission.budget_statuses(bank.tenant, "c", "ann")] == [10, 10, 0]
    assert [one.spent for one in await admission.budget_statuses(None)] == [30]


async def test_a_call_is_charged_to_the_period_in_which_it_began(bank):
    await bank.start(budget(10, "month"))
    bank.wall = before = moment("2031-01-31T23:59:59.999Z")
    first = await bank.permit(10)
    assert (await bank.admit(1)).reason == "over_budget"
    bank.wall = moment("2031-02-01T00:00Z")
    await bank.spend(10)
    bank.settle(first, 4)
    bank.finish(await bank.permit(6, after=first), 5)
    assert await bank.balance() == (10, 0)
    bank.wall = before
    assert await bank.balance() == (9, 0)


async def test_a_budget_can_count_upper_bounds(bank):
    await bank.start(budget(100), budget(100, counts_upper_bounds=True))
    bank.books.add(bank.spender(), 1, 10)
    bank.finish(await bank.permit(50), 2, 40)
    assert [await bank.balance(index) for index in (0, 1)] == [(3, 0), (50, 0)]


async def test_calls_that_only_holds_block_wait_and_are_woken_in_order(bank):
    await bank.start(budget(25))
    holder = await bank.permit(20)
    first, second, large = await bank.enqueue(15), await bank.enqueue(15), await bank.enqueue(24)
    bank.finish(await bank.permit(1), 0)  # A call that fits does not stand behind them.
    bank.finish(holder, 2)
    permit = await asyncio.wait_for(first, 10)
    assert permit.waited_for.name == "budget" and not second.done()
    assert (await asyncio.wait_for(large, 10)).reason == "over_budget"
    bank.finish(permit, 2)
    assert isinstance(await asyncio.wait_for(second, 10), Permit)


async def test_a_waiter_that_leaves_passes_its_turn_on(bank):
    admission = await bank.start(budget(10))
    holder = await bank.permit(10)
    first, second = await bank.enqueue(10), await bank.enqueue(10)
    bank.finish(holder, 0)
    first.cancel()
    assert isinstance(await asyncio.wait_for(second, 10), Permit)
    assert admission.status().queued_calls == 0 and await bank.balance() == (0, 10)


async def test_waiting_is_bounded_in_time_and_number(bank):
    await bank.start(budget(10), policy={"queue": QueueLimits(max_calls=1)})
    await bank.permit(10)
    patient = await bank.enqueue(1)
    assert (await bank.admit(1, max_wait=5)).reason == "queue_full"
    patient.cancel()
    await asyncio.wait([patient])
    waiter = await bank.enqueue(1, max_wait=0.05)
    await bank.world.advance(1)
    refusal = await asyncio.wait_for(waiter, 10)
    assert (refusal.reason, refusal.waited, refusal.budget.held) == ("over_budget", 1, 10)


@pytest.mark.parametrize("steps", range(8))
async def test_a_call_cancelled_during_admission_holds_nothing(bank, steps):
    await bank.start(budget(10))
    await bank.spend(1)
    task = asyncio.create_task(bank.admit(5))
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    [verdict] = await asyncio.gather(task, return_exceptions=True)
    if isinstance(verdict, Permit):
        bank.finish(verdict, 0)
    await bank.becomes((1, 0))


async def test_a_new_budget_starts_from_the_ledger_and_the_calls_in_flight(bank):
    admission = await bank.start()
    assert not admission.has_budgets(bank.spender())
    await bank.spend(30)
    failed = await bank.permit(20)
    bank.settle(failed, 5)
    retry = await bank.permit(20, after=failed)
    bank.configure(budget(60))
    assert admission.has_budgets(bank.spender()) and await bank.balance() == (35, 20)
    assert (await bank.admit(6)).reason == "over_budget"
    bank.finish(retry, 7)
    bank.configure(budget(60), budget(50, "week"))
    assert [await bank.balance(index) for index in (0, 1)] == [(42, 0), (42, 0)]


async def test_a_budget_that_comes_back_counts_what_it_missed(bank):
    await bank.start(budget(60))
    await bank.spend(10)
    bank.configure()
    await bank.spend(20)
    bank.configure(budget(60))
    assert await bank.balance() == (30, 0)


async def test_a_call_that_ends_during_a_reading_counts_once(bank):
    await bank.start()
    permit = await bank.permit(20)
    bank.settle(permit, 5)
    bank.configure(budget(60))
    bank.books.may_answer.clear()
    balance = asyncio.create_task(bank.balance())
    await eventually(lambda: bank.books.readings)
    bank.finish(permit)
    bank.books.may_answer.set()
    assert await balance == (5, 0)


async def test_a_slow_database_refuses_only_the_calls_that_cannot_wait_for_a_figure(bank, monkeypatch):
    monkeypatch.setattr(reader, "MAX_WAIT", 0.02)
    monkeypatch.setattr(reserve, "RETRY_PAUSES", ())
    await bank.start(budget(100))
    bank.books.add(bank.spender(), 30)
    bank.books.may_answer.clear()
    assert (await bank.admit(1)).reason == "spend_unknown"
    assert (await bank.admit(1)).reason == "spend_unknown"
    assert bank.books.readings == 1
    bank.books.may_answer.set()
    await bank.becomes((30, 0))
    bank.books.may_answer.clear()
    await bank.world.advance(READ_USUALLY)
    await bank.spend(1)


async def test_a_flood_of_names_floods_neither_the_database_nor_memory(bank, monkeypatch):
    monkeypatch.setattr(reader, "MAX_QUEUED", 5)
    admission = await bank.start(budget(10**6), budget(10, each="user"))
    bank.wall += 86_400  # It has counted the whole of this day, so a new name need not wait for a reading.
    await bank.spend(10, user="ann")
    holder = await bank.permit(10, user="bo")
    before = bank.books.readings

    async def call(number):
        bank.finish(await bank.permit(1, user=f"u{number}"), 1)

    await asyncio.gather(*map(call, range(200)))
    assert bank.books.readings - before == 5
    monkeypatch.setattr(table, "MAX_ACCOUNTS", 20)
    for number in range(200, 280):
        await call(number)
    assert len(admission._accounts.by_key) <= 21
    assert [(await bank.admit(1, user=user)).reason for user in ("ann", "bo")] == ["over_budget"] * 2
    bank.finish(holder, 3)
    assert await bank.balance() == (293, 0)


async def test_a_warning_budget_refuses_nothing(bank):
    await bank.start(budget(10, on_limit="warn"), budget(30))
    permit = await bank.permit(15)
    assert permit.exceeded_budgets == ()
    bank.finish(permit, 10)
    assert [(one.limit, one.spent) for one in (await bank.permit(20)).exceeded_budgets] == [(10, 10)]
    assert (await bank.admit(1)).budget.limit == 30


async def test_calls_move_to_the_model_of_the_highest_share_reached(bank):
    admission = await bank.start(
        budget(100, downgrade=Downgrade(50, "mid")), budget(100, downgrade=Downgrade(80, "low"))
    )
    models = []
    for cost in (49, 1, 30):
        await bank.spend(cost)
        models.append(await admission.downgrade_for(bank.spender()))
    assert models == [None, "mid", "low"]
    bank.configure(budget(100, "week"))
    with pytest.raises(StopIteration) as done:  # Done at its first step, so it asked nobody.
        admission.downgrade_for(bank.spender()).send(None)
    assert done.value.value is None


async def test_a_top_up_is_for_one_value_and_one_period_and_outlives_a_new_limit(bank):
    each = budget(10, each="user")
    admission = await bank.start(each)
    await bank.permit(10, user="ann")
    waiter = await bank.enqueue(5, user="ann")
    admission.set_top_ups([TopUp(budget_id(each), "ann", bank.wall, 5)])
    assert isinstance(await asyncio.wait_for(waiter, 10), Permit)
    bank.configure(budget(99), replace(each, limit=20))
    assert [(await admission.budget_statuses(bank.tenant, user=user))[1].limit for user in ("ann", "bo")] == [25, 20]
    bank.wall += 86_400
    assert (await admission.budget_statuses(bank.tenant, user="ann"))[1].limit == 20


async def test_each_threshold_is_raised_once_a_period_and_a_refusal_is_100_percent(bank):
    admission = await bank.start(budget(100))
    for _ in range(2):
        for cost in (79, 1, 5):
            await bank.spend(cost)
        await bank.admit(50)
        await bank.admit(50)
        await bank.spend(15)
        bank.wall += 86_400
    await bank.stop(admission)
    seen = [(alert.threshold, alert.budget_status.spent, alert.refused) for alert in bank.alerts]
    assert seen == [(80, 80, False), (100, 85, True)] * 2


async def test_an_oversized_call_does_not_use_up_the_periods_last_alert(bank):
    admission = await bank.start(budget(100))
    await bank.admit(500)
    await bank.spend(10)
    await bank.admit(95)
    await bank.spend(90)
    await bank.stop(admission)
    assert [(alert.threshold, alert.budget_status.spent) for alert in bank.alerts] == [(80, 100), (100, 100)]


@pytest.mark.parametrize("keeps_folder", [True, False])
async def test_a_restart_repeats_no_alert(bank, tmp_path, keeps_folder):
    bank.configure(budget(100, alerts=(50, 80, 100)))
    for cost in (60, 1, 20):
        admission = await bank.add_worker(data_dir=tmp_path if keeps_folder else None)
        await bank.spend(cost)
        if keeps_folder:
            await bank.admit(99)
        await bank.stop(admission)
    assert [alert.threshold for alert in bank.alerts] == ([50, 100, 80] if keeps_folder else [50, 80])


async def test_routine_readings_are_put_off_only_for_a_while_and_only_far_from_the_limit(bank, monkeypatch):
    monkeypatch.setattr(reader, "ROUTINE_BURST", 0)
    await bank.start(budget(100))
    await bank.spend(10)
    bank.books.add(bank.spender(), 20)
    await bank.world.advance(READ_USUALLY)
    assert await bank.balance() == (10, 0) and bank.books.readings == 1
    await bank.world.advance(READ_RARELY)
    await bank.becomes((30, 0))
    await bank.spend(20)
    bank.books.add(bank.spender(), 5)
    await bank.world.advance(READ_USUALLY)
    await bank.becomes((55, 0))


async def test_a_reading_that_failed_is_never_put_off(bank, monkeypatch):
    monkeypatch.setattr(reader, "ROUTINE_BURST", 0)
    await bank.start(budget(100))
    bank.books.add(bank.spender(), 20)
    bank.books.is_away = True
    assert (await bank.admit(1)).reason == "spend_unknown"
    bank.books.is_away = False
    await bank.world.advance(READ_SOON)
    await bank.becomes((20, 0))


async def test_a_tenants_next_call_meets_a_top_up_a_new_limit_and_a_new_period(bank):
    admission = await bank.start(daily := budget(10))
    await bank.spend(10)
    admission.set_top_ups([TopUp(budget_id(daily), None, bank.wall, 5)])
    await bank.spend(5)
    assert (await bank.admit(1)).budget.limit == 15
    bank.configure(budget(12))
    assert (await bank.admit(3)).budget.limit == 17
    bank.wall = moment("2031-01-16T00:00Z")
    await bank.spend(12)
    bank.wall -= 0.001
    assert (await bank.admit(3)).budget.spent == 15
