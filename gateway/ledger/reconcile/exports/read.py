"""Reads a provider's export and adds it up by day and model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date
from decimal import Decimal, localcontext
from pathlib import Path
from zoneinfo import ZoneInfo

from gateway.ledger.reconcile.exports.currencies import currency_in, currency_in_title, refuse_unknown_sign_among_others
from gateway.ledger.reconcile.exports.dates import DateOrder, has_offset, is_date, looks_rounded, read_days
from gateway.ledger.reconcile.exports.files import open_tables
from gateway.ledger.reconcile.exports.header import ColumnLayout, Measure, find_layout
from gateway.ledger.reconcile.exports.numbers import decimal_marks_in, read_amount, read_count
from gateway.ledger.reconcile.exports.rows import ExportRow, fill_days_down, read_body
from gateway.ledger.reconcile.exports.table import Cell, ExportError, NumberCell, quoted, rows_named, text_of
from gateway.ledger.reconcile.exports.totals import check_totals, half_unit_of, mark_day_totals
from gateway.ledger.reconcile.model_names import ALL_MODELS, NO_MODEL, model_in

_DIGITS = 80  # enough to add up OpenAI's 34-digit amounts without rounding


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """What the command's options say about the file. None means that it is worked out from the file."""

    timezone: ZoneInfo | None = None
    date_order: DateOrder | None = None
    decimal_mark: str | None = None
    currency: str | None = None
    rate: Decimal | None = None  # what one unit of its currency costs in the ledger's
    sheet: str | None = None
    encoding: str = "UTF-8"


@dataclass(frozen=True, slots=True)
class ProviderExport:
    """A file's figures. `sums` and `row_counts` are keyed by day and model; `first` and `last` are its days."""

    layout: ColumnLayout
    first: date
    last: date
    sums: dict[Measure, dict[tuple[date, str], Decimal]]
    row_counts: Counter[tuple[date, str]]
    half_unit: Decimal  # the most by which the file's rounding can have changed one row
    currency_signs: set[str]
    notes: list[str]


def read_export(path: Path, options: ExportOptions, set_status: Callable[[str], None]) -> ProviderExport:
    """Read and add up a file. Raise ExportError if that would need a guess."""
    notes: list[str] = []
    layout = find_layout(open_tables(path, options.encoding), options.sheet, options.currency)
    entries, signs = read_body(layout, notes, set_status)
    if others := " or ".join(quoted(layout.heading(column)) for column in layout.other_costs):
        chosen = quoted(layout.heading(layout.figures["cost"][0]))
        notes.append(f"The cost is read from the column {chosen}, not {others}.")
    if not layout.vendor:
        mark_day_totals(entries)
    fill_days_down(entries, notes)
    set_status(f"Adding up {len(entries):,} rows")
    _parse_days(entries, layout, options, notes)
    if not (dated := [entry.day for entry in entries if entry.day and not entry.is_total]):
        raise ExportError(f"It has no dated rows below the header in row {layout.header.number}. Export it again.")
    models = _model_names(entries, notes)
    # OpenAI writes a row with nothing but the date for a day without use.
    keys = [
        (entry.day, models[entry.model]) if entry.day and not entry.is_total and any(entry.figures) else None
        for entry in entries
    ]
    sums: dict[Measure, dict[tuple[date, str], Decimal]] = {measure: defaultdict(Decimal) for measure in layout.figures}
    signs, half_unit = signs | _currencies_in_headings(layout), Decimal(0)
    with localcontext(prec=_DIGITS):
        columns = [(measure, column) for measure, columns in layout.figures.items() for column in columns]
        for index, (measure, column) in enumerate(columns):
            numbers = _read_figures(entries, index, layout, options.decimal_mark, notes)
            cell_signs = {number.currency for number in numbers if number and number.currency}
            refuse_unknown_sign_among_others(cell_signs)
            signs |= cell_signs
            if measure == "cost":
                half_unit = half_unit_of(one.value for key, one in zip(keys, numbers, strict=True) if key and one)
            for key, number in zip(keys, numbers, strict=True):
                if key:
                    sums[measure][key] += number.value if number else 0
            check_totals(entries, numbers, half_unit, layout.heading(column), notes)
    if totals := [entry.row for entry in entries if not entry.is_data]:
        notes.append(f"{rows_named(totals)}: totals, so not counted again.")
    return ProviderExport(layout, min(dated), max(dated), sums, Counter(filter(None, keys)), half_unit, signs, notes)


def _model_names(entries: list[ExportRow], notes: list[str]) -> dict[str, str]:
    """Return the model that each model cell names. In a file that names none, every row stands for all models."""
    names = {cell: model_in(cell) for cell in {entry.model for entry in entries if not entry.is_total}}
    if set(names.values()) == {NO_MODEL}:
        notes.append("The file names no models, so whole days are compared. Export it by model or line item for more.")
        return dict.fromkeys(names, ALL_MODELS)
    return names


def _currencies_in_headings(layout: ColumnLayout) -> set[str]:
    """Return the currency signs in the cost column's heading, or else those in the rows above the header."""
    columns = layout.figures.get("cost", [])
    if signs := set(filter(None, (currency_in(layout.heading(column)) for column in columns))):
        return signs
    return set(filter(None, (currency_in_title(" ".join(map(text_of, row.cells))) for row in layout.rows_above)))


def _read_figures(
    entries: list[ExportRow], index: int, layout: ColumnLayout, decimal_mark: str | None, notes: list[str]
) -> list[NumberCell | None]:
    """Parse the figure column with this index. An empty cell gives None. `decimal_mark` is None if it is unknown."""
    heading, is_money = quoted(layout.heading(layout.figure_columns[index])), "cost" in layout.figures
    cells = [entry.figures[index] for entry in entries]
    shown = decimal_marks_in(cells)
    decimal_mark = decimal_mark or (shown.pop() if len(shown) == 1 else None)
    # Where commas separate the cells and no amount has one, a point is the decimal mark.
    is_comma_separated = layout.table.separator == ","
    if not decimal_mark and is_money and is_comma_separated and not any("," in text_of(cell) for cell in cells):
        decimal_mark = "."
    read = read_amount if is_money else read_count
    numbers, empty = list[NumberCell | None](), []
    for entry, cell in zip(entries, cells, strict=True):
        numbers.append(read(cell, decimal_mark, f"Row {entry.row}, column {heading}") if cell else None)
        if not cell and not entry.is_total and (entry.model or not layout.vendor or any(entry.figures)):
            if not any(entry.figures):
                raise ExportError(
                    f"Row {entry.row}, column {heading}: the cell is empty. Write the figure or 0, or remove the row. "
                    "If it holds a formula, open the workbook and save it again."
                )
            empty.append(entry.row)
    if empty:
        notes.append(f"{rows_named(empty)}: {heading} is empty, and counts as 0.")
    return numbers


def _parse_days(entries: list[ExportRow], layout: ColumnLayout, options: ExportOptions, notes: list[str]) -> None:
    """Set each row's `day`, from the first day column that can be read."""
    timezone = options.timezone
    columns = {index: _distinct_day_cells(entries, index) for index in range(len(layout.days))}
    if len(columns) == 2 and _prefers_iso_times(columns[0], columns[1]):
        del columns[0]
    faults = []
    for index, cells in columns.items():
        try:
            days = read_days(cells, options.date_order, timezone, notes)
        except ExportError as fault:
            faults.append(fault)
            continue
        if timezone and timezone.key != "UTC" and _is_in_utc(layout.heading(layout.days[index]), cells):
            notes.append(f"The file's days are UTC, but the ledger's are cut in {timezone}.")
        for entry in entries:
            entry.day = days.get(entry.days[index])
        return
    raise faults[-1]


def _prefers_iso_times(unix_times: Collection[Cell], iso_times: Collection[Cell]) -> bool:
    """Return whether to read OpenAI's ISO times rather than its Unix times.

    They are better if they name their time zone, or if a spreadsheet has rounded the Unix times.
    """
    return all(map(is_date if all(map(looks_rounded, unix_times)) else has_offset, iso_times))


def _is_in_utc(heading: str, cells: Collection[Cell]) -> bool:
    """Return whether a day column is known to be in UTC. OpenAI's ISO times are, unless they name a zone."""
    return "utc" in heading.lower() or (heading.lower() == "start_time_iso" and not any(map(has_offset, cells)))


def _distinct_day_cells(entries: list[ExportRow], index: int) -> dict[Cell, int]:
    """Return each distinct cell of one day column, with the number of the first row that has it."""
    cells: dict[Cell, int] = {}
    for entry in entries:
        cell = entry.days[index]
        # A total's day cell may hold its label, so it counts only if it is a date.
        if is_date(cell) if entry.is_total else any(entry.days):
            cells.setdefault(cell, entry.row)
    return cells
