"""Compares an export with the ledger by day and model, and splits each difference by its cause."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from gateway.ledger.errors import BadQuery
from gateway.ledger.period import Period
from gateway.ledger.reconcile.booked import Booked, BookedUsage
from gateway.ledger.reconcile.exports.header import Measure
from gateway.ledger.reconcile.exports.read import ProviderExport
from gateway.ledger.reconcile.model_names import ALL_MODELS, is_model, pair_names, parse_name
from gateway.model.money import to_money


class ComparedFigures(NamedTuple):
    """The columns of a comparison, in billionths of the currency or in tokens.

    The last four add up to `difference`. docs/reconcile.md explains each.
    """

    billed: int = 0
    ledger: int = 0
    estimated: int = 0  # the part of `ledger` that is estimated
    upper_bound: int | None = None  # None for tokens, since the ledger bounds only cost
    difference: int = 0
    explained: int = 0  # by the uncertainty of estimates
    rounding: int = 0
    bypassed: int = 0  # billed for calls that did not go through the gateway
    unexplained: int = 0


class ComparisonLine(NamedTuple):
    day: date
    model: str
    measure: Measure
    figures: ComparedFigures


@dataclass(frozen=True, slots=True)
class Reconciliation:
    layout: str  # such as "OpenAI cost export"
    period: Period
    unit: str  # the ledger's currency, or "tokens"
    lines: list[ComparisonLine]
    notes: list[str]


class ProviderChoice(NamedTuple):
    requested: Collection[str]  # with --provider
    in_policy: Collection[str]


def select_providers(booked: Booked, export: ProviderExport, choice: ProviderChoice, notes: list[str]) -> Booked:
    """Keep only the ledger's figures for the providers that the file covers.

    Those are the requested ones. Without a request, a vendor's export covers the provider of that name and any that
    served one of its models, and a plain sheet covers all.
    """
    requested, in_policy = choice
    present = {key.provider for key in booked}
    known = present.union(in_policy)
    if unknown := sorted(set(requested) - known):
        raise BadQuery(f"--provider {unknown[0]!r} is not known. Choose from {', '.join(sorted(known))}.")
    chosen = set(requested)
    if not chosen and export.layout.vendor:
        families = {parse_name(model).family for _, model in export.row_counts}
        chosen = {key.provider for key in booked if parse_name(key.model).family in families}
        chosen |= {provider for provider in known if provider.casefold() == export.layout.vendor.casefold()}
    chosen = chosen or present
    if not present & chosen:
        notes.append("The ledger has no billed calls for these days. Check --data-dir, --ledger and --provider.")
    if not requested and (present - chosen or len(present) > 1):
        others = f" Left out: {', '.join(sorted(present - chosen))}." if present - chosen else ""
        notes.append(f"Providers compared: {', '.join(sorted(chosen))}.{others} Choose with --provider.")
    return {key: figures for key, figures in booked.items() if key.provider in chosen}


def compare(export: ProviderExport, booked: Booked, rate: Decimal, notes: list[str]) -> list[ComparisonLine]:
    """Return a line for each day, model and measure. `rate` converts the file's money to the ledger's currency."""
    whole_days = any(model == ALL_MODELS for _, model in export.row_counts)
    in_file: dict[tuple[date, str], list[str]] = defaultdict(list)
    in_ledger: dict[tuple[date, str], dict[str, BookedUsage]] = defaultdict(lambda: defaultdict(BookedUsage))
    for day, model in export.row_counts:
        in_file[day, parse_name(model).family].append(model)
    for (day, _, model), figures in booked.items():
        name = ALL_MODELS if whole_days else model
        names = in_ledger[day, parse_name(name).family]
        names[name] = names[name].plus(figures)
    lines = []
    for day, family in in_file.keys() | in_ledger.keys():
        file_labels, ledger_labels = pair_names(in_file[day, family], in_ledger[day, family])
        for label in {*file_labels.values(), *ledger_labels.values()}:
            keys = [(day, name) for name in file_labels if file_labels[name] == label]
            booked_parts = (in_ledger[day, family][name] for name in ledger_labels if ledger_labels[name] == label)
            usage = reduce(BookedUsage.plus, booked_parts, BookedUsage())
            rows = sum(export.row_counts[key] for key in keys)
            tolerance = to_money(Fraction(export.half_unit) * rows * Fraction(rate))
            for measure in export.sums:
                total = sum(Fraction(export.sums[measure][key]) for key in keys)
                billed = to_money(total * Fraction(rate)) if measure == "cost" else int(total)
                explained = _explain_difference(label, measure, billed, usage, tolerance)
                lines.append(ComparisonLine(day, label, measure, explained))
    if any(not is_model(line.model) and line.figures.billed for line in lines):
        notes.append("Lines for tools or for no model are unexplained. The ledger adds a tool's cost to its model's.")
    if any(line.measure != "cost" and line.figures.estimated and line.figures.unexplained > 0 for line in lines):
        notes.append("Estimates have no upper bound in tokens, so a surplus beside them is unexplained, not bypassed.")
    return sorted(lines, key=lambda line: (line.day, line.model.casefold(), line.model, line.measure))


def _explain_difference(
    model: str, measure: Measure, billed: int, booked: BookedUsage, tolerance: int
) -> ComparedFigures:
    """Split the difference by cause. `tolerance` is how far the file's own rounding can have moved `billed`."""
    ledger, estimated = getattr(booked, measure), getattr(booked, f"estimated_{measure}")
    margin = booked.margin if measure == "cost" else 0
    difference = billed - ledger
    # An estimated attempt cost anything from nothing, if it never arrived, to its upper bound.
    explained = max(-estimated, min(difference, margin))
    rest = difference - explained
    rounding = rest if any(booked) and abs(rest) <= tolerance else 0
    rest -= rounding
    may_be_gateway_traffic = not is_model(model) or (measure != "cost" and bool(booked.margin))
    bypassed = 0 if may_be_gateway_traffic else max(rest, 0)
    upper_bound = ledger + margin if measure == "cost" else None
    return ComparedFigures(
        billed, ledger, estimated, upper_bound, difference, explained, rounding, bypassed, rest - bypassed
    )
