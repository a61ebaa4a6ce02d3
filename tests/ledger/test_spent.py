import asyncio
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gateway.ledger import appender, drain, spent
from gateway.ledger.journal import Journal
from gateway.ledger.scope import Scope
from tests.ledger.books import attempt, begin, connect, drained, finish, journal_line, leave_journal, on_both, until

START = datetime(2026, 3, 6, tzinfo=UTC)
EVER = (0, 2**32)


@on_both
async def test_any_scope_between_any_moments_is_the_same_drained_or_not(open_ledger, monkeypatch):
    rng = random.Random(1)
    ledger = await open_ledger(timezone=ZoneInfo("America/New_York"))
    values = [None, "a", 'é"\0']
    scopes = [Scope(), Scope("acme"), Scope("nobody")]
    for value in values:
        scopes += [Scope("acme", "key", value), Scope("acme", "user", value), Scope("acme", "tag:team", value)]
    calls = []

    def add_calls():
        for _ in range(80):
            at, tenant = START + timedelta(hours=rng.randrange(120)), rng.choice(["acme", "globex"])
            key, user, team = rng.choices(values, k=3)
            first, last = rng.randrange(10**10), rng.randrange(10**10)
            attempts = [attempt(first, source="estimated", upper_bound=3 * first), attempt(last)]
            labels = {"tenant": tenant, "key_name": key, "user": user, "tags": {"team": team} if team else {}}
            finish(ledger, f"r{len(calls)}", at=at.isoformat(), attempts=attempts, **labels)
            within = [Scope(tenant, "key", key), Scope(tenant, "user", user), Scope(tenant, "tag:team", team)]
            calls.append((at, [Scope(), Scope(tenant), *within], (first + last, 3 * first + last)))

    add_calls()
    await drained(ledger)
    with monkeypatch.context() as patch:
        patch.setattr(drain.Drain, "_catch_up", lambda _: None)
        add_calls()
        for scope in scopes * 4:
            start, end = sorted(START + timedelta(hours=rng.randrange(-10, 130)) for _ in range(2))
            upper = rng.random() < 0.5
            expected = sum(cost[upper] for at, within, cost in calls if start <= at < end and scope in within)
            assert await ledger.spent(scope, start, end, upper) == expected, scope


@on_both
async def test_no_call_is_missed_or_doubled_while_workers_drain(ledger, open_ledger, monkeypatch):
    monkeypatch.setattr(appender, "SEGMENT_BYTES", 2000)
    monkeypatch.setattr(drain, "INTERVAL", 0.001)
    other = await open_ledger()
    for n in range(30):
        begin(other, f"running{n}")
        finish(ledger, f"a{n}", cost=1)
        finish(other, f"b{n}", cost=1000)
        finish(other, f"b{n}", cost=1000)
        assert await ledger.spent(Scope("acme"), *EVER, False) == (n + 1) * 1001


async def test_a_call_counts_once_if_its_segment_is_booked_and_deleted_in_mid_count(ledger, open_ledger, monkeypatch):
    loop, add_up = asyncio.get_running_loop(), spent.add_up
    other = await open_ledger()

    def add_up_and_let_the_other_go(*arguments, **options):
        sums = add_up(*arguments, **options)
        asyncio.run_coroutine_threadsafe(other.close(), loop).result(30)
        return sums

    monkeypatch.setattr(drain.Drain, "_catch_up", lambda _: None)
    monkeypatch.setattr(spent, "add_up", add_up_and_let_the_other_go)
    finish(other, "a", cost=7)
    assert await ledger.spent(Scope(), *EVER, False) == 7


@pytest.mark.parametrize("being_adopted", [False, True])
async def test_a_dead_workers_calls_count_before_they_are_booked(ledger, data_dir, being_adopted):
    lost = journal_line(b"B", "lost", outcome="lost", attempts=[attempt(10, source="estimated", upper_bound=500)])
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        segments = journal_line(b"B", "done", cost=9999) + lost, journal_line(b"F", "done", cost=1) + b"F\tacme"
        hidden = Journal(leave_journal(data_dir, *segments, name=".hidden"))
        if being_adopted:
            assert hidden.try_lock()
        hidden.folder.rename(hidden.folder.with_name("1_dead"))
        assert [await ledger.spent(Scope("acme"), *EVER, upper) for upper in (False, True)] == [11, 501]
        hidden.unlock()
    await until(lambda: not hidden.folder.with_name("1_dead").exists())
    assert await ledger.spent(Scope("acme"), *EVER, True) == 501
