"""The geometry of the stacked bar chart of spend.

Horizontal positions are in percent and vertical ones in pixels, so that the chart stretches but its text does not.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from operator import add
from typing import Literal, NamedTuple

from gateway.console.formatting import money
from gateway.ledger.period import Period, month_of
from gateway.model.money import UNIT, Money, format_money

TOP, BASE = 10, 190  # the y of the highest tick and of the x axis
_MAX_DAILY_BARS = 125
_MAX_LABELS = 8
_BAR_FILL = 0.72  # the fraction of its slot that a bar covers
_MAX_BAR_WIDTH = 10  # percent


class BarSegment(NamedTuple):
    """One series' part of a stacked bar."""

    series: int
    top: float
    height: float


@dataclass(frozen=True, slots=True)
class ChartBar:
    period: Period
    parts: list[Money]  # the cost of each named series, and then the cost of all others together
    left: float
    width: float
    segments: list[BarSegment]
    label: str | None


@dataclass(frozen=True, slots=True)
class SpendChart:
    unit: Literal["day", "month"]  # what one bar covers
    bars: list[ChartBar]
    ticks: list[tuple[float, str]]  # each with its y and its label
    has_others: bool  # whether anything was spent outside the named series
    peak: ChartBar


def build_chart(period: Period, days: Mapping[date, list[Money]]) -> SpendChart | None:
    """Lay out a bar for each day, or in a long period for each month with calls. Return None if nothing was spent."""
    if not any(map(any, days.values())):
        return None
    blank, length = [0] * len(next(iter(days.values()))), (period.last - period.first).days + 1
    columns: dict[Period, list[Money]] = {}
    if is_daily := length <= _MAX_DAILY_BARS:
        for day in (period.first + timedelta(days=n) for n in range(length)):
            columns[Period(day, day, period.timezone)] = days.get(day, blank)
    else:
        for day, parts in sorted(days.items()):
            month = month_of(day, period.timezone)
            month = Period(max(month.first, period.first), min(month.last, period.last), period.timezone)
            columns[month] = list(map(add, columns.get(month, blank), parts))
    highest = max(map(sum, columns.values()))
    step = _round_step(highest)
    ceiling = -(-highest // step) * step  # the highest bar, rounded up to a tick
    scale, slot, label_every = (BASE - TOP) / ceiling, 100 / len(columns), -(-len(columns) // _MAX_LABELS)
    width = min(slot * _BAR_FILL, _MAX_BAR_WIDTH)
    bars = []
    for index, (span, parts) in enumerate(columns.items()):
        label = f"{span.first.day} {span.first:%b}" if is_daily else f"{span.first:%b %Y}"
        segments = [
            BarSegment(n, BASE - sum(parts[: n + 1]) * scale, part * scale) for n, part in enumerate(parts) if part
        ]
        left = slot * index + (slot - width) / 2
        bars.append(ChartBar(span, parts, left, width, segments, None if index % label_every else label))
    ticks = [(BASE - amount * scale, _tick_label(amount, step)) for amount in range(0, ceiling + 1, step)]
    peak = max(bars, key=lambda bar: sum(bar.parts))
    return SpendChart("day" if is_daily else "month", bars, ticks, any(parts[-1] for parts in days.values()), peak)


def _round_step(highest: Money) -> Money:
    """Return a round distance between ticks, of which at most six reach the highest bar."""
    power: int = 10 ** max(0, len(str(highest)) - 2)
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 6 >= highest)


def _tick_label(amount: Money, step: Money) -> str:
    for size, suffix in ((10**9, "bn"), (10**6, "m"), (10**3, "k")):
        if amount and step >= size * UNIT:
            return f"{amount // (size * UNIT):,}{suffix}"
    return money(amount, len(format_money(step).partition(".")[2])) if amount else "0"
