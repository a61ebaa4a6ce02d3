"""Recognises a header: which columns hold the day, the model and the figures.

Finds the one table in a file, below whatever was written above it.

Titles which say that the figures below them are not in whole units.
"""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal, TypeAlias

from gateway.ledger.reconcile.exports.currencies import SIGN, currency_in
from gateway.ledger.reconcile.exports.table import ExportError, ExportTable, SheetRow, quoted, text_of

Measure: TypeAlias = Literal["cost", "input_tokens", "output_tokens"]

# Each list is in order of preference.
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


@dataclass(frozen=True, slots=True)
class ColumnLayout:
    header: SheetRow
    vendor: str | None
    days: list[int]  # OpenAI gives each day twice, and either may have been spoilt by a spreadsheet
    model: int | None
    figures: dict[Measure, list[int]]  # the columns that add up to each
    currency: int | None
    bucket_ends: list[int | None]  # for each of `days`

    @property
    def name(self) -> str:
        kind = "cost" if "cost" in self.figures else "usage"
        return f"{self.vendor} {kind} export" if self.vendor else f"plain {kind} sheet"

    @property
    def figure_columns(self) -> list[int]:
        return [column for columns in self.figures.values() for column in columns]

    @property
    def other_costs(self) -> list[int]:
        """Columns that could also have been taken for the cost."""
        costs = [column for column, name in enumerate(_names(self.header)) if name in _COST.split()]
        return [column for column in costs if column not in self.figures.get("cost", costs)]

    def title(self, column: int) -> str:
        return text_of(self.header.cell(column))


def recognise(header: SheetRow, currency: str | None) -> ColumnLayout | None:
    names = _names(header)
    days, figures = _columns(names, _DAY), _figures(header, names, currency)
    if not days or not figures:
        return None
    is_openai = "start_time_iso" in names or ("start_time" in names and "end_time" in names)
    vendor = "Anthropic" if "usage_date_utc" in names else "OpenAI" if is_openai else None
    if vendor == "OpenAI":
        days = _columns(names, "start_time") + _columns(names, "start_time_iso")
    else:
        days = [_only(header, days)]
    ends = [
        _first(names, "end_time_iso end_time" if names[day] == "start_time_iso" else "end_time end_time_iso")
        for day in days
    ]
    model = _only(header, models) if (models := _columns(names, _MODEL)) else None
    return ColumnLayout(header, vendor, days, model, figures, _first(names, _CURRENCY), ends)


def what_is_missing(header: SheetRow) -> str | None:
    """For a row that is part of the way to being a header."""
    names = _names(header)
    has_day, has_figures = _columns(names, _DAY), _columns(names, f"{_COST} {_INPUT} {_OUTPUT}")
    if not (has_day or has_figures or _columns(names, _MODEL)):
        return None
    found = ", ".join(quoted(cell) for cell in header.cells[:20] if cell)
    return f"Row {header.number} has no column for the {'cost or the tokens' if has_day else 'date'}, only {found}."


def _names(header: SheetRow) -> list[str]:
    """`Cost (in US$)` and `cost_usd` are both `cost`. `Cost (cents)` is not."""
    names = []
    for cell in header.cells:
        words = re.findall(r"[^\W_]+", SIGN.sub(" ", text_of(cell)).lower())
        name = "_".join(word for word in words if word != "in")
        names.append(name if name == "usage_date_utc" else name.removesuffix("_utc"))
    return names


def _columns(names: list[str], choices: str) -> list[int]:
    best = next((choice for choice in choices.split() if choice in names), None)
    return [column for column, name in enumerate(names) if name == best]


def _first(names: list[str], choices: str) -> int | None:
    return next(iter(_columns(names, choices)), None)


def _figures(header: SheetRow, names: list[str], currency: str | None) -> dict[Measure, list[int]]:
    costs = _columns(names, _COST)
    inputs = [column for column, name in enumerate(names) if name.startswith(_ANTHROPIC_INPUT)]
    if whole := _columns(names, _INPUT):
        inputs = [_only(header, whole)]
    # Beside tokens, a bare "Total" is their sum.
    if costs and not (inputs and names[costs[0]] == "total" and not currency_in(text_of(header.cell(costs[0])))):
        chosen = [column for column in costs if currency and currency_in(text_of(header.cell(column))) == currency]
        return {"cost": [_only(header, chosen or costs)]}
    if not inputs:
        return {}
    outputs = _columns(names, _OUTPUT)
    return {"input_tokens": inputs, "output_tokens": [_only(header, outputs)]} if outputs else {"input_tokens": inputs}


def _only(header: SheetRow, columns: list[int]) -> int:
    if len(columns) > 1:
        titles = [text_of(header.cell(column)) for column in columns]
        choose = ", or choose one with --currency" if len(set(map(currency_in, titles))) > 1 else ""
        raise ExportError(
            f"Row {header.number}: the columns {' and '.join(map(quoted, titles))} mean the same. "
            f"Remove or rename one{choose}."
        )
    return columns[0]


_ROWS_SEARCHED = 50


@dataclass(frozen=True, slots=True)
class LocatedTable:
    table: ExportTable  # its rows go on below the header
    layout: ColumnLayout
    titles: list[SheetRow]


def find_table(tables: list[ExportTable], sheet: str | None, currency: str | None) -> LocatedTable:
    if sheet is not None:
        names = [table.sheet for table in tables if table.sheet]
        tables = [table for table in tables if table.sheet and table.sheet.casefold() == sheet.casefold()]
        if not tables:
            fix = f"Choose from {', '.join(map(quoted, names))}." if names else "Leave out --sheet for CSV."
            raise ExportError(f"It has no sheet {quoted(sheet)}. {fix}")
    found: list[LocatedTable] = []
    seen: list[SheetRow] = []
    faults: list[ExportError] = []
    for table in tables:
        try:
            if one := _search(table, currency, seen):
                found.append(one)
        except ExportError as fault:
            if table.sheet:
                raise
            faults.append(fault)  # perhaps only because this is the wrong separator
    if len(found) > 1 and found[0].table.sheet:
        sheets = ", ".join(quoted(one.table.sheet or "") for one in found)
        raise ExportError(f"Several sheets hold figures: {sheets}. Choose one with --sheet.")
    if found:
        return found[0]
    if faults:
        raise faults[0]
    widest_first = sorted(seen, key=lambda row: -sum(map(bool, row.cells)))
    cause = next(filter(None, map(what_is_missing, widest_first)), f"Its first {_ROWS_SEARCHED} rows have no header.")
    raise ExportError(f"{cause} Give OpenAI's or Anthropic's export, or name the columns date, model and cost.")


def _search(table: ExportTable, currency: str | None, seen: list[SheetRow]) -> LocatedTable | None:
    titles: list[SheetRow] = []
    for row in islice(table.rows, _ROWS_SEARCHED):
        if layout := recognise(row, currency):
            return LocatedTable(table, layout, titles)
        titles.append(row)
        seen.append(row)
    return None


_MANY = r"\b[ie]n[:; ]+(thousands|millions|lakhs?|crores?|tausend|milliers|miles)\b"
# `'000` and `$000` are scales. `12'000` and `(000-4711)` are numbers.
_SCALE = re.compile(rf"{_MANY}|\b[ie]n[:; ]+cents\b|(?<!\d)['’$€£(]000s?\b(?![-/]\d)", re.IGNORECASE)
# Only these wordings, since no list holds every word for money: "Token fees in thousands" scales the costs.
_SCALE_OF_TOKENS = re.compile(
    rf"{_MANY} of tokens\b"
    r"|(^|[;,.] |\()(all |input |(input and )?output )?(tokens|token counts?) (are )?"
    rf"\(?({_MANY}|['’(]000s?)(?=[;,.)]|$)",
    re.IGNORECASE,
)


def refuse_scaled_figures(titles: list[SheetRow], *, are_costs: bool) -> None:
    for row in titles:
        title = "; ".join(filter(None, map(text_of, row.cells)))
        if scale := _SCALE.search(_SCALE_OF_TOKENS.sub(" ", title) if are_costs else title):
            said = " ".join(re.split("[:; ]+", scale[0]))
            raise ExportError(f"Row {row.number} says {said!r}. Give the figures in whole units, and remove that.")
