"""Sorts the rows below the header. Each is data, a total, or named in a note."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from gateway.ledger.reconcile.exports.currencies import SIGN
from gateway.ledger.reconcile.exports.dates import is_date, is_over_a_day, looks_rounded
from gateway.ledger.reconcile.exports.header import ColumnLayout, LocatedTable, refuse_scaled_figures
from gateway.ledger.reconcile.exports.numbers import is_number
from gateway.ledger.reconcile.exports.table import (
    MAX_ROWS,
    Cell,
    ExportError,
    SheetRow,
    quoted,
    rows_named,
    text_of,
    too_many_rows,
)
from gateway.ledger.reconcile.progress import ReconcileProgress

# A word on its own, so that a model called total-recall-7b is not taken for one.
_TOTAL = re.compile(
    r"(^|\s)((sub-?|grand-?)?tota(ls?|le|al|ux)|sous-total|sum|(gesamt|zwischen|end)?summe|gesamt(ergebnis|betrag)?"
    r"|ergebnis|somme|suma|合計|合计|总计|итого)($|[\s:(])",
    re.IGNORECASE,
)
_UNIT = re.compile(rf"[(\[]?(in )?(?P<currency>{SIGN.pattern})[)\]]?", re.IGNORECASE)
_CURRENCY = re.compile(rf"([a-z]{{3}}|{SIGN.pattern})\.?", re.IGNORECASE)
_is_date = lru_cache(maxsize=4096)(is_date)


class ExportRow(NamedTuple):
    row: int
    days: tuple[Cell, ...]
    model: str
    figures: tuple[Cell, ...]  # one for each of the layout's figure columns
    is_total: bool = False
    is_labelled: bool = False  # as a total, in so many words


@dataclass(slots=True)
class ExportBody:
    entries: list[ExportRow] = field(default_factory=list)
    currencies: set[str] = field(default_factory=set)


def read_body(found: LocatedTable, notes: list[str], progress: ReconcileProgress) -> ExportBody:
    layout, body = found.layout, ExportBody()
    figure_columns = layout.figure_columns
    skipped, repeated, seen = list[int](), list[int](), set[int]()
    refuse_scaled_figures(found.titles, are_costs="cost" in layout.figures)
    if found.titles:
        notes.append(f"{rows_named([row.number for row in found.titles])}: above the header, so not counted.")
    widths = _RowWidthCheck(layout.header) if found.table.separator else None
    for count, row in enumerate(found.table.rows, 1):
        if count > MAX_ROWS:
            raise too_many_rows()
        if count % 1000 == 0:
            progress.status = f"Reading the file: {count:,} rows"
        days, figures = tuple(map(row.cell, layout.days)), tuple(map(row.cell, figure_columns))
        model = text_of(row.cell(layout.model))
        entry = ExportRow(row.number, days, "" if model.lower() in ("all", "all models") else model, figures)
        has_day = any(map(_is_date, days))
        if _says_total(row, entry, has_day):
            body.entries.append(entry._replace(is_total=True, is_labelled=True))
        elif has_day or (_has_digits(figures) and (entry.model or any(map(is_number, figures)))):
            if widths:
                widths.check(row)
            if _covers_several_days(row, layout):
                raise ExportError(f"Row {row.number} covers more than a day. Export the figures by day.")
            if (digest := hash(tuple(row.cells))) in seen and has_day:
                repeated.append(row.number)
            seen.add(digest)
            body.entries.append(entry)
            if currency := text_of(row.cell(layout.currency)):
                body.currencies.add(_currency(row.number, currency))
        elif count == 1 and any(figures):
            body.currencies.update(_units(row.number, figures, layout))
            skipped.append(row.number)
        elif figures == tuple(map(layout.header.cell, figure_columns)) or not (any(figures) or _looks_like_data(row)):
            skipped.append(row.number)
        else:
            raise ExportError(
                f"Row {row.number} does not fit the header in row {layout.header.number}: it has no date or figure "
                "in those columns. Check its separators, or remove the row."
            )
    if skipped:
        notes.append(f"{rows_named(skipped)}: no date and no figure, so not counted.")
    if repeated:
        notes.append(f"{rows_named(repeated)}: the same as an earlier row, and counted again. Do two exports overlap?")
    return body


def _covers_several_days(row: SheetRow, layout: ColumnLayout) -> bool:
    columns = zip(layout.days, layout.bucket_ends, strict=True)
    buckets = [(row.cell(start), row.cell(end)) for start, end in columns if end is not None]
    if len(buckets) == 2 and all(map(looks_rounded, buckets[0])):
        del buckets[0]
    return any(is_over_a_day(*bucket) for bucket in buckets)


def _says_total(row: SheetRow, entry: ExportRow, has_day: bool) -> bool:
    if has_day:  # a workspace or a key may well be called Total
        return bool(_TOTAL.search(entry.model))
    is_heading = any(entry.figures) and not _has_digits(entry.figures)
    return not is_heading and any(_TOTAL.search(text_of(cell)) for cell in row.cells)


def _has_digits(cells: tuple[Cell, ...]) -> bool:
    return any(re.search(r"\d", text_of(cell)) for cell in cells)


def _looks_like_data(row: SheetRow) -> bool:
    """A row with another separator than the header's, or one that slipped into other columns."""
    parts = [part for cell in row.cells for part in re.split("[;,| ]", text_of(cell)) if part]
    return len(parts) > 1 and is_date(parts[0]) and is_number(parts[-1])


def _units(number: int, figures: tuple[Cell, ...], layout: ColumnLayout) -> list[str]:
    """From a row of units below the header."""
    if "cost" not in layout.figures or figures[0] == layout.header.cell(layout.figures["cost"][0]):
        return []
    if match := _UNIT.fullmatch(text_of(figures[0])):
        return [match["currency"].upper()]
    raise ExportError(
        f"Row {number} gives the cost a unit that is not a currency. Use whole units, and remove the row."
    )


def _currency(number: int, text: str) -> str:
    if match := _CURRENCY.fullmatch(text):
        return match[1].upper()
    raise ExportError(f"Row {number}: {quoted(text)} is not a currency. Write its code, such as USD.")


class _RowWidthCheck:
    """An unquoted 12,50 or 1,234.56 becomes two cells, and the first would pass for the amount."""

    def __init__(self, header: SheetRow) -> None:
        self._named = max(column for column, cell in enumerate(header.cells) if cell) + 1
        self._header = len(header.cells)
        self._first = 0

    def check(self, row: SheetRow) -> None:
        self._first = self._first or len(row.cells)
        beyond = [cell for cell in row.cells[self._named :] if cell]
        is_remark = len(row.cells) <= self._header and not any(map(is_number, beyond))
        if (beyond and not is_remark) or len(row.cells) > max(self._header, self._first):
            raise ExportError(
                f"Row {row.number} has more cells than the header names. If a value holds the separator, as 12,50 "
                "may, put it in quotes or save the file as xlsx. Otherwise give every column a name."
            )
