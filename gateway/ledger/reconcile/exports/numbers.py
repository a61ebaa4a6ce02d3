"""Parses amounts and token counts, with any thousands separator. A `mark` is a decimal mark: a point or a comma."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

from gateway.ledger.reconcile.exports.currencies import SIGN, currency_in
from gateway.ledger.reconcile.exports.table import Cell, ExportError, NumberCell, quoted, text_of

_LARGEST = 10**15
_DASHES = str.maketrans("−–—’", "---'")
_SIGNED = re.compile(r"(?P<before>[-+(]?) ?(?P<digits>[\d.,][\d.,' ]*?(?:[eE][-+]?\d{1,4})?) ?(?P<after>[-)]?)")
# A fast path for what nearly every cell holds. It excludes three decimals, since 1.234 may mean over a thousand.
_PLAIN = re.compile(r"\d+\.(\d\d?|\d{4,40})")
_NEGATIVE = {"": False, "+": False, "-": True, "()": True}  # by the signs before and after the digits


def _pattern(mark: str, separators: str) -> re.Pattern[str]:
    # Groups of two are Indian: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}([{separators}])(?:(?:\d{{3}}\1)*|(?:\d\d\1)*)\d{{3}}"
    return re.compile(rf"(?:{grouped}|\d+|(?=[{mark}]\d))(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ", '"), ",": _pattern(",", ". '")}


@lru_cache(maxsize=4096)
def _values_by_mark(text: str) -> dict[str, Decimal]:
    """Return the text's value under each decimal mark with which it is a valid number."""
    if text.isdecimal():
        return dict.fromkeys(_PATTERNS, Decimal(text))
    if _PLAIN.fullmatch(text):
        return {".": Decimal(text)}
    bare = SIGN.sub("", text.translate(_DASHES).lstrip("'"), count=1).strip()
    if bare in ("-", "--"):  # Accounting formats show zero as a dash.
        return dict.fromkeys(_PATTERNS, Decimal(0))
    match = _SIGNED.fullmatch(bare) if len(bare) < 100 else None
    if not match or (sign := match["before"] + match["after"]) not in _NEGATIVE:
        return {}
    digits, minus = match["digits"], "-" * _NEGATIVE[sign]
    return {
        mark: Decimal(minus + re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", "."))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(digits)
    }


def _interpret(cell: Cell) -> dict[str, Decimal]:
    """Return the cell's value under each decimal mark. The result is empty if the cell is not a number."""
    if isinstance(cell, NumberCell):
        return dict.fromkeys(_PATTERNS, cell.value)
    return _values_by_mark(cell) if isinstance(cell, str) else {}


def is_number(cell: Cell) -> bool:
    return bool(_interpret(cell))


def decimal_marks_in(cells: Iterable[Cell]) -> set[str]:
    """Return the decimal marks that the cells reveal, taken from the numbers that can be read in only one way."""
    return {mark for by_mark in map(_interpret, cells) if len(by_mark) == 1 for mark in by_mark}


def read_amount(cell: Cell, mark: str | None, place: str) -> NumberCell:
    """Parse an amount of money. `mark` is the file's decimal mark, if known, and `place` begins any error message."""
    values = _possible_values(cell, mark, place)
    if len(values) > 1:
        low, high = (f"{value.normalize():f}" for value in sorted(values, key=abs))
        raise ExportError(
            f"{place}: {quoted(cell)} can be {low} or {high}, and the rest of the file does not say which. "
            "Name its decimal mark with --decimal point or --decimal comma."
        )
    if isinstance(cell, NumberCell):
        return cell
    return NumberCell(values.pop(), None if _PLAIN.fullmatch(text := text_of(cell)) else currency_in(text))


def read_count(cell: Cell, mark: str | None, place: str) -> NumberCell:
    """Parse a count of tokens. The arguments are as for `read_amount`."""
    # There is no fraction of a token, so 1,234 and 1.234 are both over a thousand.
    count = max(_possible_values(cell, mark, place))
    if count < 0 or count != count.to_integral_value():
        raise ExportError(f"{place}: {quoted(cell)} is not a count of tokens. Write a whole number, zero or more.")
    return NumberCell(count)


def _possible_values(cell: Cell, mark: str | None, place: str) -> set[Decimal]:
    """Return the values that a cell can have, which are two if it is ambiguous."""
    if not (by_mark := _interpret(cell)):
        raise ExportError(f"{place}: {quoted(cell)} is not a number. Write one such as 1234.56, or remove the row.")
    if mark and mark not in by_mark:
        raise ExportError(f"{place}: {quoted(cell)} does not have {mark!r} as its decimal mark. Check --decimal.")
    values = {by_mark[mark]} if mark else set(by_mark.values())
    if not all(value.is_finite() and value.copy_abs() < _LARGEST for value in values):
        raise ExportError(f"{place}: {quoted(cell)} is too large; the limit is 15 digits. Correct the cell.")
    return values
