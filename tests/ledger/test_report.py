import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gateway.ledger import reader
from gateway.ledger.fields import read_fields
from gateway.ledger.period import Period, read_period
from gateway.ledger.report import Totals
from tests.ledger.books import attempt, begin, connect, finish


def report(data_dir, by, first="2026-03-01", last="2026-03-31", zone="UTC"):
    period = Period(date.fromisoformat(first), date.fromisoformat(last), ZoneInfo(zone))
    result, warnings = reader.read_spend(data_dir, "USD", period, read_fields(by, period.timezone))
    assert warnings == []
    return dict(result.groups)


@pytest.mark.parametrize("seed", range(4))
async def test_every_grouping_adds_up_to_the_billionth(ledger, data_dir, seed):
    rng = random.Random(seed)
    zone = ["UTC", "Asia/Kathmandu", "America/New_York", "America/Havana"][seed]
    expected = defaultdict(lambda: defaultdict(Totals))
    for n in range(300):
        at = datetime(2026, 2, 27, tzinfo=UTC) + timedelta(seconds=rng.randrange(35 * 86400))
        labels = {name: rng.choice([None, "x", "y"]) for name in ("cost_center", "key_name", "user", "model", "prompt")}
        labels |= {"tenant": rng.choice("ab"), "prompt_version": rng.choice([None, "1.0.0"])}
        tags = {name: rng.choice("12") for name in rng.sample(["team", 'a."b'], rng.randrange(3))}
        attempts = [
            attempt(rng.randrange(10 ** rng.randrange(19)), rng.choice("pq"), rng.choice(["reported", "estimated"]))
            for _ in range(rng.randrange(4))
        ]
        saved = rng.randrange(10**10)
        finish(ledger, f"r{n}", at=at.isoformat(), tags=tags, attempts=attempts, saved=saved, **labels)
        day = at.astimezone(ZoneInfo(zone)).date()
        if day.month != 3:
            continue
        labels |= {"day": str(day), "tag:team": tags.get("team"), 'tag:a."b': tags.get('a."b')}
        parts = [(attempts[-1].provider if attempts else None, Totals(requests=1, saved=saved))]
        for one in attempts:
            parts.append((one.provider, Totals(0, 100, 20, one.cost, one.cost * (one.usage_source == "estimated"))))
        for provider, totals in parts:
            known = labels | {"provider": provider}
            for by in [*known, "tenant,day,provider", 'tag:team,tag:a."b']:
                key = tuple(known[name] for name in by.split(","))
                expected[by][key] = expected[by][key].plus(totals)
    await ledger.close()
    for by, groups in expected.items():
        assert report(data_dir, by, zone=zone) == groups, by


async def test_a_sum_may_outgrow_64_bits(ledger, data_dir):
    for n in range(5):
        finish(ledger, f"r{n}", cost=2**63 - 1)
    await ledger.close()
    assert report(data_dir, "tenant")["acme",].cost == 5 * (2**63 - 1)


async def test_a_fallback_is_one_request_whose_cost_goes_to_each_provider(ledger, data_dir):
    failed = attempt(0, "down", "none", (0, 0))
    finish(ledger, "a", attempts=[failed, attempt(5, "slow", "estimated", (90, 0)), attempt(30, "backup")])
    await ledger.close()
    assert report(data_dir, "provider") == {("backup",): Totals(1, 100, 20, 30), ("slow",): Totals(0, 90, 0, 5, 5)}


async def test_a_day_runs_from_midnight_to_midnight_when_the_clocks_change(ledger, data_dir):
    moments = ["07T23:59:59.999-05:00", "08T00:00:00-05:00", "08T23:59:59.999-04:00", "09T00:00:00-04:00"]
    for n, moment in enumerate(moments):
        finish(ledger, f"r{n}", at=f"2026-03-{moment}", cost=10**n)
    await ledger.close()
    groups = report(data_dir, "day", "2026-03-08", "2026-03-08", "America/New_York")
    assert groups == {("2026-03-08",): Totals(2, 200, 40, 110)}


def test_this_month_is_the_time_zones():
    now = datetime(2028, 1, 31, 20, tzinfo=UTC)
    period = read_period(None, None, None, ZoneInfo("Asia/Kolkata"), now)
    assert (period.first, period.last) == (date(2028, 2, 1), date(2028, 2, 29))
    assert read_period(None, "2028-01-05", None, period.timezone, now).last == date(2028, 2, 1)


async def test_a_report_waits_for_a_running_worker_and_leaves_its_open_calls_alone(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(reader, "DRAIN_TIMEOUT", 30)
    begin(ledger, "running")
    finish(ledger, "done")
    assert report(data_dir, "tenant") == {("acme",): Totals(1, 100, 20, 400_000)}


async def test_a_report_says_when_a_worker_is_behind(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(reader, "DRAIN_TIMEOUT", 0)
    period = Period(date(2026, 3, 1), date(2026, 3, 31), ZoneInfo("UTC"))
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        finish(ledger, "a")
        result, [warning] = reader.read_spend(data_dir, "USD", period, read_fields("tenant", period.timezone))
    assert result.groups == [] and "its worker is behind" in warning
