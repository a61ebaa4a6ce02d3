"""Reads the ledger's side of a reconciliation: what was booked, by day, provider and reported model name."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta
from operator import add
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection, select

from gateway.ledger.db.rows import decode_record, read_money
from gateway.ledger.db.schema import calls
from gateway.ledger.period import Period
from gateway.ledger.reports.fields import read_fields
from gateway.ledger.reports.sums import sum_spend
from gateway.model.money import Money

_Target: TypeAlias = tuple[str, str]  # a provider, and the model that it was asked for
_BY_TARGET = read_fields("provider,provider_model")


class BookedUsage(NamedTuple):
    """Cost and tokens in the ledger. Each `estimated_` figure is part of the figure of the same name."""

    cost: Money = 0
    input_tokens: int = 0
    output_tokens: int = 0
    estimated_cost: Money = 0
    estimated_input_tokens: int = 0
    estimated_output_tokens: int = 0
    margin: Money = 0  # the upper bound less the cost

    def plus(self, other: "BookedUsage") -> "BookedUsage":
        return BookedUsage._make(map(add, self, other))


class BookedKey(NamedTuple):
    day: date
    provider: str
    model: str


Booked: TypeAlias = dict[BookedKey, BookedUsage]


def read_booked(connection: Connection, period: Period, set_status: Callable[[str], None]) -> tuple[Booked, list[str]]:
    """Add up a period day by day. Also return notes on where the result is less exact.

    The sums are the same as the spend report's. The model names that providers reported are only in the calls' records,
    so days past the retention go by the name that was sent.
    """
    booked: Booked = defaultdict(BookedUsage)
    notes, without_records, inexact = [], set(), False
    count = (period.last - period.first).days + 1
    for index in range(count):
        day = period.first + timedelta(days=index)
        set_status(f"Reading the ledger: {day}, day {index + 1} of {count}")
        span = Period(day, day, period.timezone).bounds()
        sums = sum_spend(connection, span, period.timezone, _BY_TARGET)
        inexact |= not sums.exact
        itemised = _by_reported_name(connection, span) if sums.groups else {}
        for (provider, model), totals in sums.groups.items():
            margin = totals.cost_upper_bound - totals.cost
            total = BookedUsage(
                totals.cost, totals.input_tokens, totals.output_tokens, totals.estimated_cost, margin=margin
            )
            if not (provider and model and any(total)):
                continue  # These calls were refused, or served from the cache.
            parts = itemised.get((provider, model), {})
            # If the records' cost and tokens do not add up to the day's sums, some records have been pruned.
            if BookedUsage(*map(sum, zip(*parts.values(), strict=True)))[:3] != total[:3]:
                parts = {model: total}
                without_records.add(day)
            for name, part in parts.items():
                booked[BookedKey(day, provider, name)] = booked[BookedKey(day, provider, name)].plus(part)
    if without_records:
        notes.append(
            f"Single records are gone for days up to {max(without_records)}. There, models go by the name that was "
            "sent to the provider, and estimated tokens are not known."
        )
    if inexact:
        notes.append(
            "Some days are kept only as sums cut in another time zone. Each counts on the day in which most of it "
            "lies, so compare the period's total rather than single days."
        )
    return booked, notes


def _by_reported_name(connection: Connection, span: tuple[int, int]) -> dict[_Target, dict[str, BookedUsage]]:
    """Add up the records in a span, for each target and each model name that its provider reported."""
    targets: dict[_Target, dict[str, BookedUsage]] = defaultdict(lambda: defaultdict(BookedUsage))
    query = select(calls.c.record).where(calls.c.started_at >= span[0], calls.c.started_at < span[1])
    for text in connection.scalars(query.execution_options(yield_per=2000)):
        record = decode_record(text)
        margin = max(0, read_money(record.cost_upper_bound) - read_money(record.cost))
        # A record has one upper bound for all its attempts. Its margin goes to the last estimated attempt.
        record.attempts.sort(key=lambda attempt: attempt.usage_source == "estimated")
        for attempt in reversed(record.attempts):
            figures = (read_money(attempt.cost), attempt.input_tokens, attempt.output_tokens)
            booked = BookedUsage(*figures, *(figures if attempt.usage_source == "estimated" else (0, 0, 0)), margin)
            margin = 0
            if any(booked):
                names, name = targets[attempt.provider, attempt.model], attempt.reported_model or ""
                names[name] = names[name].plus(booked)
    for (_, model), names in targets.items():
        # An attempt with no reply has no reported name. It takes that of the target's other attempts, if they agree.
        if unnamed := names.pop("", None):
            name = next(iter(names)) if len(names) == 1 else model
            names[name] = names[name].plus(unnamed)
    return targets
