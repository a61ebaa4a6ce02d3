from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from gateway.console import formatting
from gateway.console.chart import BASE, TOP, build_chart
from gateway.console.reports.spend import overview, periods_to_compare
from gateway.ledger.ledger import Ledger
from gateway.ledger.period import Period
from gateway.ledger.reports.spend import SpendQuery
from gateway.model.money import to_money
from gateway.rules.prompts.guard import Regression
from gateway.rules.prompts.verdict import explain_regression
from tests.console.company import attempt, book, record


def period(first, last):
    return Period(date.fromisoformat(first), date.fromisoformat(last), ZoneInfo("UTC"))


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        ("0", "0.00"),
        ("0.004", "<0.01"),
        ("0.005", "0.01"),
        ("999.995", "1,000.00"),
        ("9e15", "9,000,000,000,000,000.00"),
    ],
)
def test_money_is_rounded_half_up_and_never_to_nothing(amount, shown):
    assert formatting.money(to_money(amount)) == shown


@pytest.mark.parametrize(
    ("first", "last", "today", "compared"),
    [
        ("2030-03-01", "2030-03-31", "2030-03-11", ["1–10 Mar 2030", "1–10 Feb 2030"]),
        ("2030-03-01", "2030-03-31", "2030-03-31", ["1–30 Mar 2030", "February 2030"]),
        ("2030-02-01", "2030-02-28", "2030-03-01", ["February 2030", "January 2030"]),
        ("2030-01-03", "2030-01-09", "2030-02-01", ["3–9 Jan 2030", "27 Dec 2029 – 2 Jan 2030"]),
        ("2030-03-01", "2030-03-31", "2030-03-01", []),
        ("2030-03-02", "2030-03-11", "2030-03-11", ["2–10 Mar 2030", "21 Feb – 1 Mar 2030"]),
    ],
)
def test_only_days_that_are_over_are_compared(first, last, today, compared):
    assert (
        list(map(formatting.days, periods_to_compare(period(first, last), date.fromisoformat(today)) or ())) == compared
    )


@pytest.mark.parametrize("cost", [1, 7, 61, 999, 10**9, 123 * 10**18])
def test_bars_are_to_scale_and_fit_the_chart(cost):
    days = {date(2030, 1, 1): [cost, 2 * cost, 0], date(2030, 1, 3): [cost, 0, 0]}
    chart = build_chart(period("2030-01-01", "2030-01-03"), days)
    (low, high), none, (same,) = (bar.segments for bar in chart.bars)
    assert none == []
    assert (low.top + low.height, high.top + high.height, high.height) == pytest.approx(
        (BASE, low.top, 2 * same.height)
    )
    assert TOP - 0.01 <= high.top < BASE / 2
    assert len({text for _, text in chart.ticks}) == len(chart.ticks) <= 7


@pytest.mark.parametrize(
    ("stable", "words"),
    [(2_000_000, "130.0% above that of 1.0.0"), (0, "above that of 1.0.0, whose calls were free")],
)
def test_the_guard_gives_a_rise_in_cost_as_a_share(stable, words):
    finding = Regression("cost", 4_600_000, stable, 0.2, 40, 50, 1200, 900, 0.0, 0.01)
    assert explain_regression(finding, "1.0.0") == f"its cost per call was {words}, over 1,200 calls by 40 users"


async def test_change_leaves_out_what_was_spent_today(tmp_path):
    now, ledger = datetime(2030, 3, 3, 12, tzinfo=UTC), Ledger(tmp_path, "USD")
    tokens = {"2030-02-02": 1, "2030-02-03": 10, "2030-03-02": 3, "2030-03-03": 100}
    moments = {day: datetime.fromisoformat(f"{day}T06:00Z").timestamp() for day in tokens}
    await ledger.open()
    try:
        await book(ledger, [record(day, moments[day], attempts=[attempt(count, 0)]) for day, count in tokens.items()])
        query = SpendQuery(period("2030-03-01", "2030-03-31"), ["tenant"])
        found = await ledger.read(lambda db: overview(db, query, "tenant", now, {}))
    finally:
        await ledger.close()
    assert found.change.total == (2000, 6000)
