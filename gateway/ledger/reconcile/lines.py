"""One day of one model on both sides, and what accounts for the difference."""

from datetime import date
from typing import NamedTuple

from gateway.ledger.reconcile.books import Booked
from gateway.ledger.reconcile.layouts import Measure
from gateway.ledger.reconcile.names import is_model


class Figures(NamedTuple):
    """In billionths or in tokens. The last four add up to `difference`."""

    billed: int = 0
    ledger: int = 0
    estimated: int = 0  # part of ledger
    upper_bound: int | None = None  # the ledger bounds cost, but not tokens
    difference: int = 0
    explained: int = 0
    rounding: int = 0
    bypassed: int = 0
    unexplained: int = 0


class Line(NamedTuple):
    day: date
    model: str
    measure: Measure
    figures: Figures


def account_for(model: str, measure: Measure, billed: int, booked: Booked, tolerance: int) -> Figures:
    """`tolerance` is how far the file's own rounding can have moved `billed`."""
    ledger, estimated = getattr(booked, measure), getattr(booked, f"estimated_{measure}")
    margin = booked.margin if measure == "cost" else 0
    difference = billed - ledger
    # An estimated attempt cost anything from nothing, if it never arrived, to its upper bound.
    explained = max(-estimated, min(difference, margin))
    rest = difference - explained
    rounding = rest if any(booked) and abs(rest) <= tolerance else 0
    rest -= rounding
    may_be_ours = not is_model(model) or (measure != "cost" and bool(booked.margin))
    bypassed = 0 if may_be_ours else max(rest, 0)
    upper_bound = ledger + margin if measure == "cost" else None
    return Figures(billed, ledger, estimated, upper_bound, difference, explained, rounding, bypassed, rest - bypassed)
