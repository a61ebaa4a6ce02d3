"""Gives each row its day."""

from collections.abc import Collection
from datetime import date
from zoneinfo import ZoneInfo

from gateway.ledger.reconcile.body import Entry
from gateway.ledger.reconcile.dates import has_offset, is_date, looks_rounded, read_days
from gateway.ledger.reconcile.layouts import Layout
from gateway.ledger.reconcile.table import Cell, FileError, rows_named


def with_days_filled_down(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """Merged cells and pivot tables write each day once, above its models. In any other file a gap is a fault."""
    gaps = [entry.row for entry in entries if not entry.is_total and entry.model and not any(entry.days)]
    if not gaps:
        return entries
    filled, days, seen = [], None, set[object]()
    for entry in entries:
        if not entry.is_total and entry.model:
            is_written = any(entry.days)
            days = entry.days if is_written else days
            if days is None or (days if is_written else (days, entry.model)) in seen:
                raise FileError(f"Row {gaps[0]} has no date. Write it in, or remove the row.")
            seen.update([days, (days, entry.model)])
            entry = entry._replace(days=days)
        filled.append(entry)
    notes.append(f"{rows_named(gaps)}: no date, so counted on the day written above.")
    return filled


def days_of(
    entries: list[Entry], layout: Layout, order: str | None, timezone: ZoneInfo | None, notes: list[str]
) -> list[date | None]:
    """None for a row without one, which can only be a total."""
    columns = {index: _cells_in(entries, index) for index in range(len(layout.days))}
    if len(columns) == 2 and _is_better(columns[1], than_unix_times=columns[0]):
        del columns[0]
    faults = []
    for index, cells in columns.items():
        try:
            days = read_days(cells, order, timezone, notes)
        except FileError as fault:
            faults.append(fault)
            continue
        if timezone and timezone.key != "UTC" and _is_in_utc(layout.title(layout.days[index]), cells):
            notes.append(f"The file's days are UTC, but the ledger's are cut in {timezone}.")
        return [days.get(entry.days[index]) for entry in entries]
    raise faults[-1]


def _is_better(iso_times: Collection[Cell], than_unix_times: Collection[Cell]) -> bool:
    """OpenAI's second column may name its zone, and a spreadsheet cannot round it as it does the first."""
    return all(map(is_date if all(map(looks_rounded, than_unix_times)) else has_offset, iso_times))


def _is_in_utc(title: str, cells: Collection[Cell]) -> bool:
    """OpenAI's ISO times repeat its Unix times, so they are UTC where they name no zone."""
    return "utc" in title.lower() or (title.lower() == "start_time_iso" and not any(map(has_offset, cells)))


def _cells_in(entries: list[Entry], index: int) -> dict[Cell, int]:
    """Each distinct cell of one column of days, with its first row."""
    cells: dict[Cell, int] = {}
    for entry in entries:
        cell = entry.days[index]
        if is_date(cell) if entry.is_total else any(entry.days):
            cells.setdefault(cell, entry.row)
    return cells
