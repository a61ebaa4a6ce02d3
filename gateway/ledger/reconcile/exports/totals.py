"""Checks a file's totals rows against its other rows."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from itertools import accumulate, pairwise

from gateway.ledger.reconcile.exports.rows import ExportRow
from gateway.ledger.reconcile.exports.table import ExportError, NumberCell, quoted, rows_named

_ZERO = Decimal(0)


def with_day_totals_marked(entries: list[ExportRow]) -> list[ExportRow]:
    """In a sheet that names models, a row that names none is a total, and is checked as one."""
    if not any(entry.model and not entry.is_total for entry in entries):
        return entries
    return [entry if entry.model or not any(entry.figures) else entry._replace(is_total=True) for entry in entries]


def half_unit_of(amounts: Iterable[Decimal]) -> Decimal:
    """Half of the finest place among them. Spreadsheets drop trailing zeros, so never more than half a cent."""
    finest = min((int(amount.normalize().as_tuple().exponent) for amount in amounts), default=0)
    return Decimal(5).scaleb(max(min(finest, -2), -12) - 1)


def check_totals(
    entries: list[ExportRow],
    days: list[date | None],
    numbers: list[NumberCell | None],
    half_unit: Decimal,
    title: str,
    notes: list[str],
) -> None:
    """One column. A total may stand for the file, the rows above or below it, its day or its model."""
    is_data = [bool(day) and not entry.is_total for entry, day in zip(entries, days, strict=True)]
    if all(is_data):
        return
    values = [number.value if number and data else _ZERO for number, data in zip(numbers, is_data, strict=True)]
    sums, counts = [_ZERO, *accumulate(values)], [0, *accumulate(is_data)]
    groups: dict[object, list[Decimal]] = defaultdict(list)
    for entry, day, value, data in zip(entries, days, values, is_data, strict=True):
        if data:
            groups[day].append(value)
            groups[entry.model].append(value)
    by_group = {key: (sum(group, _ZERO), len(group)) for key, group in groups.items() if key}
    places, blank = [index for index, data in enumerate(is_data) if not data], []
    for (before, here), (_, after) in pairwise(pairwise([0, *places, len(entries)])):
        entry, number = entries[here], numbers[here]
        if number is None:
            blank.append(entry.row)
            continue
        spans = [(0, len(entries)), (0, here), (before, here), (here, after)]
        scopes = [(sums[end] - sums[start], counts[end] - counts[start]) for start, end in spans]
        scopes += [by_group[key] for key in (days[here], *_names_in(entry.model)) if key in by_group]
        scopes, stated = [scope for scope in scopes if scope[1]], number.value
        if days[here] and days[here] not in by_group:
            # A day without use. Any other figure that no label calls a total would be that day's spend, and be lost.
            scopes = [(_ZERO, 0), *(scopes if entry.is_labelled else ())]
        if not any(abs(added - stated) <= half_unit * count + half_unit_of([stated]) for added, count in scopes):
            nearest = min((added for added, _ in scopes), key=lambda added: abs(added - stated))
            lacks = "" if entry.is_labelled else f"with no {'model' if days[here] else 'date'} it can only be a total; "
            raise ExportError(
                f"Row {entry.row}, column {quoted(title)}: {lacks}the total is {stated.normalize():f}, but the rows "
                f"add up to {nearest.normalize():f}. Look for missing or changed rows, or correct or remove this one."
            )
    if blank:
        notes.append(f"{rows_named(blank)}: no total for {quoted(title)} to check.")


def _names_in(label: str) -> list[str]:
    """`Total gpt-4o` and `gpt-4o Total` both label that model's total."""
    return [label.partition(" ")[2], label.rpartition(" ")[0]]
