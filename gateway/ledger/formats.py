"""A report as JSON, CSV or a table. Labels come from callers, so none is trusted."""

import csv
import io
import json
import re
import unicodedata
from functools import reduce

from rich.cells import cell_len

from gateway.ledger.report import Report, Totals
from gateway.model.money import UNIT, Money, format_money

# What a spreadsheet would not leave as it is: a formula, or something that it takes for a number, date or truth value.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[=+\-@＝＋－＠'#]"
_VALUE = rf"(?=.*\d)([\d\s.,:/%$€£¥₹()+\-e]|[ap]m|{_MONTH})++$|(true|false)\s*$"
_NOT_TEXT = re.compile(rf"\s|{_FORMULA}|{_VALUE}", re.IGNORECASE)
# Where the list separator is a semicolon, a spreadsheet starts a new cell there, whatever the quotes say.
_FORMULA_IN_A_LATER_CELL = re.compile(r'(?<=[;\t\r\n])(?=[ "]*+[=+\-@＝＋－＠])')
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Indic scripts and Persian


def as_json(report: Report) -> str:
    names = [*report.by, *Totals._fields]
    rows = [dict(zip(names, (*labels, *_figures(totals)), strict=True)) for labels, totals in report.groups]
    return json.dumps(rows, indent=2) + "\n"


def as_csv(report: Report) -> str:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    out = io.StringIO()
    out.write("\ufeff")
    writer = csv.writer(out)
    writer.writerow([*map(_spreadsheet_text, report.by), *Totals._fields])
    for labels, totals in report.groups:
        cells = [
            label if name == "day" else _spreadsheet_text(label) for name, label in zip(report.by, labels, strict=True)
        ]
        writer.writerow([*cells, *_figures(totals)])
    return out.getvalue()


def as_table(report: Report) -> str:
    """Plain text that never wraps or shortens a cell, so no figure is cut and nothing is read as markup."""
    period = report.period
    days = f"from {period.first} to {period.last} ({period.timezone.key})"
    if not report.groups:
        return f"No calls {days}.\n"
    total = reduce(Totals.plus, (group.totals for group in report.groups))
    amounts = (amount for _, totals in report.groups for amount in totals[3:])
    decimals = max(2, *(len(format_money(amount).partition(".")[2]) for amount in amounts))
    rows = [
        [*map(_terminal_text, report.by), *Totals._fields],
        *([*map(_terminal_text, labels), *_aligned_figures(totals, decimals)] for labels, totals in report.groups),
        ["total", *[""] * (len(report.by) - 1), *_aligned_figures(total, decimals)],
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    header, *body, footer = (_table_line(row, widths, len(report.by)) for row in rows)
    rule = "  ".join("-" * width for width in widths)
    return "\n".join([f"Spend in {report.currency} {days}", "", header, rule, *body, rule, footer, ""])


def _figures(totals: Totals) -> list[int | str]:
    return [*totals[:3], *map(format_money, totals[3:])]


def _aligned_figures(totals: Totals, decimals: int) -> list[str]:
    return [*(f"{count:,}" for count in totals[:3]), *(_fixed_point(amount, decimals) for amount in totals[3:])]


def _fixed_point(amount: Money, decimals: int) -> str:
    whole, billionths = divmod(abs(amount), UNIT)
    return f"{'-' if amount < 0 else ''}{whole:,}." + f"{billionths:09d}"[:decimals]


def _table_line(row: list[str], widths: list[int], labels: int) -> str:
    cells = []
    for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
        padding = " " * (width - cell_len(cell))
        cells.append(cell + padding if index < labels else padding + cell)
    return "  ".join(cells)


def _spreadsheet_text(label: str | None) -> str:
    text = _CONTROLS.sub(lambda match: _escape(match[0]), label or "")
    text = _FORMULA_IN_A_LATER_CELL.sub("'", text)
    return f"'{text}" if _NOT_TEXT.match(text) else text


def _terminal_text(label: str | None) -> str:
    if label is None:
        return "(none)"
    return "".join(_escape(character) if _is_hidden(character) else character for character in label)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()
