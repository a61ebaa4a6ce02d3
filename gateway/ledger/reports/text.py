"""Rows as plain text or CSV. No cell is wrapped or shortened, so no figure is cut and nothing is read as markup.

Callers' text, made safe for a spreadsheet or a terminal.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

from rich.cells import cell_len

from gateway.model.money import UNIT, Money, format_money


def decimals_to_show(amounts: Iterable[Money]) -> int:
    """So that none of them is rounded."""
    return max([2, *(len(format_money(amount).partition(".")[2]) for amount in amounts)])


def fixed_point(amount: Money, decimals: int) -> str:
    whole, billionths = divmod(abs(amount), UNIT)
    return f"{'-' if amount < 0 else ''}{whole:,}." + f"{billionths:09d}"[:decimals]


def align_columns(rows: list[list[str]], labels: int, gap: str = "  ") -> list[str]:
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


def ruled_table(rows: list[list[str]], labels: int, *, has_total: bool = False) -> list[str]:
    """With a rule below the header, and one above the total."""
    header, *body = align_columns(rows, labels)
    rule = "  ".join("-" * width for width in _widths(rows))
    return [header, rule, *body[:-1], rule, body[-1]] if has_total else [header, rule, *body]


def spreadsheet_csv(rows: Iterable[Iterable[object]]) -> str:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    out = io.StringIO()
    out.write("\ufeff")
    csv.writer(out).writerows(rows)
    return out.getvalue()


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


# What a spreadsheet would not leave as it is: a formula, or something that it takes for a number, date or truth value.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = r"[=+\-@＝＋－＠'#]"
_VALUE = rf"(?=.*\d)([\d\s.,:/%$€£¥₹()+\-e]|[ap]m|{_MONTH})++$|(true|false)\s*$"
_RUNNABLE = re.compile(r"\s*[=+\-@＝＋－＠]")
_NOT_TEXT = re.compile(rf"\s|{_FORMULA}|{_VALUE}", re.IGNORECASE)
# Where the list separator is a semicolon, a spreadsheet starts a new cell there, whatever the quotes say.
_FORMULA_IN_A_LATER_CELL = re.compile(r'(?<=[;\t\r\n])(?=[ "]*+[=+\-@＝＋－＠])')
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Indic scripts and Persian


def spreadsheet_text(label: str | None) -> str:
    return _marked(label, _NOT_TEXT)


def without_formulas(label: str | None) -> str:
    """For a file that programs read, but that a person might open: text that looks like a number stays as it is."""
    return _marked(label, _RUNNABLE)


def _marked(label: str | None, risky: re.Pattern[str]) -> str:
    text = _CONTROLS.sub(lambda match: _escape(match[0]), label or "")
    text = _FORMULA_IN_A_LATER_CELL.sub("'", text)
    return f"'{text}" if risky.match(text) else text


def terminal_text(label: str | None) -> str:
    if label is None:
        return "(none)"
    return "".join(_escape(character) if _is_hidden(character) else character for character in label)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in _JOINERS


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()
