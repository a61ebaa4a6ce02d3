"""Checks a file's totals rows against its other rows."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import NamedTuple


class Figure(NamedTuple):
    """A row, seen through one column."""

    row: int
    day: date | None
    model: str
    value: Decimal | None
    is_total: bool


def wrong_totals(figures: Sequence[Figure], half_unit: Decimal) -> dict[int, str]:
    """By row, those that are the sum of nothing that a total can stand for, beyond what rounding allows."""
    if not any(figure.is_total for figure in figures):
        return {}
    values = [Decimal(0) if figure.is_total else figure.value or Decimal(0) for figure in figures]
    sums = [Decimal(0), *accumulate(values)]
    counts = [0, *accumulate(not figure.is_total for figure in figures)]
    groups: dict[object, list[Decimal]] = defaultdict(list)
    for figure, value in zip(figures, values, strict=True):
        if not figure.is_total:
            groups[figure.day].append(value)
            groups[figure.model].append(value)
    by_group = {key: (sum(group, Decimal(0)), len(group)) for key, group in groups.items() if key}
    places = [index for index, figure in enumerate(figures) if figure.is_total]
    wrong = {}
    for (before, here), (_, after) in pairwise(pairwise([0, *places, len(figures)])):
        total = figures[here]
        if total.value is None:
            continue
        spans = [(0, len(figures)), (0, here), (before, here), (here, after)]
        scopes = [(sums[end] - sums[start], counts[end] - counts[start]) for start, end in spans]
        scopes += [by_group[key] for key in (total.day, *_names_in(total.model)) if key in by_group]
        scopes = [scope for scope in scopes if scope[1]] or [(Decimal(0), 0)]
        stated = total.value
        if not any(abs(added - stated) <= half_unit * (count + 1) for added, count in scopes):
            nearest = min((added for added, _ in scopes), key=lambda added: abs(added - stated))
            wrong[total.row] = f"{stated.normalize():f}, but the rows add up to {nearest.normalize():f}"
    return wrong


def _names_in(label: str) -> list[str]:
    """`gpt-4o`, `Total gpt-4o` and `gpt-4o Total` may all label that model's total."""
    return [label, label.partition(" ")[2], label.rpartition(" ")[0]]
