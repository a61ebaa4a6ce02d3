"""Finds an export's header row, and works out which columns hold the day, the model and the figures."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

from gateway.ledger.reconcile.exports.currencies import SIGN, currency_in
from gateway.ledger.reconcile.exports.table import ExportError, ExportTable, SheetRow, quoted, text_of

Measure: TypeAlias = Literal["cost", "input_tokens", "output_tokens"]

_ROWS_SEARCHED = 50

# The headings that are recognised for each column, in order of preference.
_DAY = "usage_date_utc start_time start_time_iso usage_date date day billing_date timestamp datum fecha jour tag data"
_MODEL = "model model_version model_name model_id modell modèle modele modelo modello line_item"
_COST = (
    "amount_value cost costs total_cost billed_cost spend kosten coût cout costo coste custo amount betrag montant "
    "importe importo bedrag valor charge charges total price"
)
_CURRENCY = "amount_currency currency währung devise moneda valuta moeda"
# Anthropic gives the input in parts. OpenAI's input_tokens is the whole, and its other columns are parts of that.
_ANTHROPIC_INPUT = "usage_input_tokens_"
_INPUT = "input_tokens prompt_tokens"
_OUTPUT = "usage_output_tokens output_tokens completion_tokens"

_IN_MULTIPLES = r"\b[ie]n[:; ]+(thousands|millions|lakhs?|crores?|tausend|milliers|miles)\b"
# `'000` and `$000` are scales. `12'000` and `(000-4711)` are numbers.
_SCALE = re.compile(rf"{_IN_MULTIPLES}|\b[ie]n[:; ]+cents\b|(?<!\d)['’$€£(]000s?\b(?![-/]\d)", re.IGNORECASE)
# Only these exact wordings scale the tokens alone. Any other, such as "Token fees in thousands", may scale the costs.
_SCALE_OF_TOKENS = re.compile(
    rf"{_IN_MULTIPLES} of tokens\b"
    r"|(^|[;,.] |\()(all |input |(input and )?output )?(tokens|token counts?) (are )?"
    rf"\(?({_IN_MULTIPLES}|['’(]000s?)(?=[;,.)]|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class ColumnLayout:
    """Where a table's header is, and what each column holds. Columns are given by index."""

    table: ExportTable  # Its iterator continues with the row below the header.
    rows_above: list[SheetRow]  # the rows above the header, such as a title
    header: SheetRow
    vendor: str | None  # None for a plain sheet
    days: list[int]  # OpenAI gives each day twice, and a spreadsheet may have damaged either.
    model: int | None
    figures: dict[Measure, list[int]]  # the columns that add up to each measure
    currency: int | None
    bucket_ends: list[int | None]  # for each day column, the column that says when its time span ends

    @property
    def name(self) -> str:
        kind = "cost" if "cost" in self.figures else "usage"
        return f"{self.vendor} {kind} export" if self.vendor else f"plain {kind} sheet"

    @property
    def figure_columns(self) -> list[int]:
        return [column for columns in self.figures.values() for column in columns]

    @property
    def other_costs(self) -> list[int]:
        """Return the other columns that could have been taken for the cost."""
        costs = [column for column, name in enumerate(_normalised_headings(self.header)) if name in _COST.split()]
        return [column for column in costs if column not in self.figures.get("cost", costs)]

    def heading(self, column: int) -> str:
        return text_of(self.header.cell(column))


def find_layout(tables: list[ExportTable], sheet: str | None, currency: str | None) -> ColumnLayout:
    """Find the one table that has a header. `sheet` chooses among sheets, and `currency` among cost columns."""
    if sheet is not None:
        names = [table.sheet for table in tables if table.sheet]
        tables = [table for table in tables if table.sheet and table.sheet.casefold() == sheet.casefold()]
        if not tables:
            fix = f"Choose from {', '.join(map(quoted, names))}." if names else "Leave out --sheet for CSV."
            raise ExportError(f"It has no sheet {quoted(sheet)}. {fix}")
    found: list[ColumnLayout] = []
    seen: list[SheetRow] = []
    faults: list[ExportError] = []
    for table in tables:
        rows_above: list[SheetRow] = []
        try:
            for row in islice(table.rows, _ROWS_SEARCHED):
                if layout := _recognise_header(table, rows_above, row, currency):
                    found.append(layout)
                    break
                rows_above.append(row)
        except ExportError as fault:
            if table.sheet:
                raise
            faults.append(fault)  # The cause may only be that this table has the wrong separator.
        seen += rows_above
    if len(sheets := [quoted(each.table.sheet) for each in found if each.table.sheet]) > 1:
        raise ExportError(f"Several sheets hold figures: {', '.join(sheets)}. Choose one with --sheet.")
    if found:
        return found[0]
    if faults:
        raise faults[0]
    widest_first = sorted(seen, key=lambda row: -sum(map(bool, row.cells)))
    causes = filter(None, map(_describe_missing_columns, widest_first))
    cause = next(causes, f"Its first {_ROWS_SEARCHED} rows have no header.")
    raise ExportError(f"{cause} Give OpenAI's or Anthropic's export, or name the columns date, model and cost.")


def refuse_scaled_figures(layout: ColumnLayout) -> None:
    """Raise ExportError if a row above the header says that the figures are scaled, as "in thousands" does."""
    for row in layout.rows_above:
        title = "; ".join(filter(None, map(text_of, row.cells)))
        if scale := _SCALE.search(_SCALE_OF_TOKENS.sub(" ", title) if "cost" in layout.figures else title):
            said = " ".join(re.split("[:; ]+", scale[0]))
            raise ExportError(f"Row {row.number} says {said!r}. Give the figures in whole units, and remove that.")


def _recognise_header(
    table: ExportTable, rows_above: list[SheetRow], header: SheetRow, currency: str | None
) -> ColumnLayout | None:
    """Return the layout that this row describes, or None if it lacks a day column or a figure column."""
    names = _normalised_headings(header)
    days, figures = _columns(names, _DAY), _figure_columns(header, names, currency)
    if not days or not figures:
        return None
    is_openai = "start_time_iso" in names or ("start_time" in names and "end_time" in names)
    vendor = "Anthropic" if "usage_date_utc" in names else "OpenAI" if is_openai else None
    if vendor == "OpenAI":
        days = _columns(names, "start_time") + _columns(names, "start_time_iso")
    else:
        days = [_single_column(header, days)]
    ends = [
        _first(names, "end_time_iso end_time" if names[day] == "start_time_iso" else "end_time end_time_iso")
        for day in days
    ]
    model = _single_column(header, models) if (models := _columns(names, _MODEL)) else None
    return ColumnLayout(table, rows_above, header, vendor, days, model, figures, _first(names, _CURRENCY), ends)


def _describe_missing_columns(header: SheetRow) -> str | None:
    """Say which column a row lacks to be a header. Return None if it has no known heading at all."""
    names = _normalised_headings(header)
    has_day, has_figures = _columns(names, _DAY), _columns(names, f"{_COST} {_INPUT} {_OUTPUT}")
    if not (has_day or has_figures or _columns(names, _MODEL)):
        return None
    found = ", ".join(quoted(cell) for cell in header.cells[:20] if cell)
    return f"Row {header.number} has no column for the {'cost or the tokens' if has_day else 'date'}, only {found}."


def _normalised_headings(header: SheetRow) -> list[str]:
    """Normalise headings, so that `Cost (in US$)` and `cost_usd` both become `cost`, but `Cost (cents)` does not."""
    names = []
    for cell in header.cells:
        words = re.findall(r"[^\W_]+", SIGN.sub(" ", text_of(cell)).lower())
        name = "_".join(word for word in words if word != "in")
        names.append(name if name == "usage_date_utc" else name.removesuffix("_utc"))
    return names


def _columns(names: list[str], choices: str) -> list[int]:
    """Return the columns that have the most preferred of these headings."""
    best = next((choice for choice in choices.split() if choice in names), None)
    return [column for column, name in enumerate(names) if name == best]


def _first(names: list[str], choices: str) -> int | None:
    return next(iter(_columns(names, choices)), None)


def _figure_columns(header: SheetRow, names: list[str], currency: str | None) -> dict[Measure, list[int]]:
    """Return the columns for each measure: the cost if the file has one, and otherwise the tokens."""
    costs = _columns(names, _COST)
    inputs = [column for column, name in enumerate(names) if name.startswith(_ANTHROPIC_INPUT)]
    if whole := _columns(names, _INPUT):
        inputs = [_single_column(header, whole)]
    # Beside tokens, a bare "Total" is their sum.
    if costs and not (inputs and names[costs[0]] == "total" and not currency_in(text_of(header.cell(costs[0])))):
        chosen = [column for column in costs if currency and currency_in(text_of(header.cell(column))) == currency]
        return {"cost": [_single_column(header, chosen or costs)]}
    if inputs and (outputs := _columns(names, _OUTPUT)):
        return {"input_tokens": inputs, "output_tokens": [_single_column(header, outputs)]}
    return {"input_tokens": inputs} if inputs else {}


def _single_column(header: SheetRow, columns: list[int]) -> int:
    if len(columns) > 1:
        headings = [text_of(header.cell(column)) for column in columns]
        choose = ", or choose one with --currency" if len(set(map(currency_in, headings))) > 1 else ""
        raise ExportError(
            f"Row {header.number}: the columns {' and '.join(map(quoted, headings))} mean the same. "
            f"Remove or rename one{choose}."
        )
    return columns[0]
