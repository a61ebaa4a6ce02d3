"""A report as text. Labels come from callers, so none is trusted."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any

from sqlalchemy import Connection

from gateway.ledger.errors import BadQuery
from gateway.ledger.reports import focus
from gateway.ledger.reports.arrival import Arrival
from gateway.ledger.reports.budget_use import BudgetUse
from gateway.ledger.reports.columns import for_spreadsheets
from gateway.ledger.reports.fields import read_fields
from gateway.ledger.reports.spend import Query, Report, spend_report
from gateway.ledger.reports.sums import Totals
from gateway.ledger.reports.table import as_table
from gateway.ledger.text import spreadsheet_text
from gateway.model.money import UNIT, Money, format_money

_FIGURES = ["requests", "input_tokens", "output_tokens", "cost", "estimated_cost", "saved"]
_MORE_FIGURES = ["reported_cost", "cost_upper_bound", "cache_read_tokens", "cache_write_tokens"]
_BUDGET = ["budget_limit", "budget_per", "budget_spent", "budget_used"]
_DETAILS = [*_MORE_FIGURES, "forecast", *_BUDGET, "currency", "complete"]


def spend_file(
    connection: Connection, query: Query, format_name: str, now: datetime, behind: Mapping[str, str], *, details: bool
) -> tuple[bytes, Arrival]:
    """The report and its text in one step, for a process that hands back only the result."""
    report = spend_report(connection, replace(query, by=fields_for(format_name, query.by)), now, behind)
    return render(report, format_name, details=details).encode(), report.arrival


def fields_for(format_name: str, by: str | Sequence[str]) -> list[str]:
    """What to group a report by, so that it can be given in that format."""
    fields = read_fields(by)
    return focus.fields_with(fields) if format_name == "focus" else [field.name for field in fields]


def render(report: Report, format_name: str, *, details: bool = False) -> str:
    match format_name:
        case "table":
            return as_table(report)
        case "csv":
            return as_csv(report, details=details)
        case "json":
            return as_json(report, details=details)
        case "focus":
            return focus.as_focus(report)
    raise BadQuery(f"There is no format {format_name!r}. Choose from table, csv, json and focus.")


def as_json(report: Report, *, details: bool = False) -> str:
    return json.dumps(list(_rows(report, details)), indent=2) + "\n"


def as_csv(report: Report, *, details: bool = False) -> str:
    header = [*map(spreadsheet_text, report.by), *_FIGURES, *(_DETAILS if details else [])]
    texts = set(report.by) - {"day"}
    rows = (
        [spreadsheet_text(cell) if name in texts else cell for name, cell in row.items()]
        for row in _rows(report, details)
    )
    return for_spreadsheets(chain([header], rows))


def _rows(report: Report, details: bool) -> Iterator[dict[str, Any]]:
    # A row has room for one budget, so it shows the one nearest to its limit.
    fullest = {use.budget.tenant: use for use in sorted(report.budgets, key=lambda use: use.per_mille) if not use.part}
    for labels, totals, forecast in report.groups:
        row: dict[str, Any] = dict(zip(report.by, labels, strict=True)) | _figures(totals, _FIGURES)
        if details:
            use = fullest.get(row["tenant"]) if "tenant" in row else None
            row |= _figures(totals, _MORE_FIGURES) | {"forecast": _amount(forecast)}
            row |= {f"budget_{name}": value for name, value in _budget(use).items()} if use else dict.fromkeys(_BUDGET)
            row |= {"currency": report.currency, "complete": report.arrival.complete}
        yield row


def _figures(totals: Totals, names: list[str]) -> dict[str, Any]:
    figures = {name: getattr(totals, name) for name in names}
    return {name: n if name.endswith(("requests", "tokens")) else format_money(n) for name, n in figures.items()}


def _budget(use: BudgetUse) -> dict[str, str]:
    limit, spent, used = map(format_money, (use.limit, use.spent, use.per_mille * UNIT // 1000))
    return {"limit": limit, "per": use.budget.per, "spent": spent, "used": used}


def _amount(amount: Money | None) -> str | None:
    return None if amount is None else format_money(amount)
