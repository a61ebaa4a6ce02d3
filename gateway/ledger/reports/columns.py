"""Rows as plain text or CSV. No cell is wrapped or shortened, so no figure is cut and nothing is read as markup."""

import csv
import io
from collections.abc import Iterable

from rich.cells import cell_len

from gateway.model.money import UNIT, Money, format_money


def decimals_to_show(amounts: Iterable[Money]) -> int:
    """So that none of them is rounded."""
    return max([2, *(len(format_money(amount).partition(".")[2]) for amount in amounts)])


def fixed_point(amount: Money, decimals: int) -> str:
    whole, billionths = divmod(abs(amount), UNIT)
    return f"{'-' if amount < 0 else ''}{whole:,}." + f"{billionths:09d}"[:decimals]


def aligned(rows: list[list[str]], labels: int, gap: str = "  ") -> list[str]:
    """The first `labels` columns keep left, and the others right."""
    widths = _widths(rows)
    lines = []
    for row in rows:
        cells = []
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < labels else padding + cell)
        lines.append(gap.join(cells).rstrip())
    return lines


def ruled(rows: list[list[str]], labels: int, *, has_total: bool = False) -> list[str]:
    """With a rule below the header, and one above the total."""
    header, *body = aligned(rows, labels)
    rule = "  ".join("-" * width for width in _widths(rows))
    return [header, rule, *body[:-1], rule, body[-1]] if has_total else [header, rule, *body]


def for_spreadsheets(rows: Iterable[Iterable[object]]) -> str:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    out = io.StringIO()
    out.write("\ufeff")
    csv.writer(out).writerows(rows)
    return out.getvalue()


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
