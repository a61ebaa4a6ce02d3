"""Finds the one table in a file, below whatever was written above it."""

from dataclasses import dataclass
from itertools import islice

from gateway.ledger.reconcile.layouts import Layout, recognise, what_is_missing
from gateway.ledger.reconcile.table import FileError, Row, Table, quoted

_ROWS_SEARCHED = 50


@dataclass(frozen=True, slots=True)
class Found:
    table: Table  # its rows go on below the header
    layout: Layout
    titles: list[Row]


def find_table(tables: list[Table], sheet: str | None, currency: str | None) -> Found:
    if sheet is not None:
        names = [table.sheet for table in tables if table.sheet]
        tables = [table for table in tables if table.sheet and table.sheet.casefold() == sheet.casefold()]
        if not tables:
            fix = f"Choose from {', '.join(map(quoted, names))}." if names else "Leave out --sheet for CSV."
            raise FileError(f"It has no sheet {quoted(sheet)}. {fix}")
    found: list[Found] = []
    seen: list[Row] = []
    faults: list[FileError] = []
    for table in tables:
        try:
            if one := _search(table, currency, seen):
                found.append(one)
        except FileError as fault:
            if table.sheet:
                raise
            faults.append(fault)  # perhaps only because this is the wrong separator
    if len(found) > 1 and found[0].table.sheet:
        sheets = ", ".join(quoted(one.table.sheet or "") for one in found)
        raise FileError(f"Several sheets hold figures: {sheets}. Choose one with --sheet.")
    if found:
        return found[0]
    if faults:
        raise faults[0]
    widest_first = sorted(seen, key=lambda row: -sum(map(bool, row.cells)))
    cause = next(filter(None, map(what_is_missing, widest_first)), f"Its first {_ROWS_SEARCHED} rows have no header.")
    raise FileError(f"{cause} Give OpenAI's or Anthropic's export, or name the columns date, model and cost.")


def _search(table: Table, currency: str | None, seen: list[Row]) -> Found | None:
    titles: list[Row] = []
    for row in islice(table.rows, _ROWS_SEARCHED):
        if layout := recognise(row, currency):
            return Found(table, layout, titles)
        titles.append(row)
        seen.append(row)
    return None
