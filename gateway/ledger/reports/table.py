"""A report for a terminal."""

from collections.abc import Iterable

from gateway.ledger.reports.columns import decimals_to_show, fixed_point, ruled
from gateway.ledger.reports.spend import Report
from gateway.ledger.reports.sums import Totals
from gateway.ledger.text import terminal_text
from gateway.model.money import Money

_COUNTS = ["requests", "input_tokens", "output_tokens"]
_AMOUNTS = ["cost", "reported_cost", "estimated_cost", "saved"]


def as_table(report: Report) -> str:
    period = report.period
    days = f"from {period.first} to {period.last} ({period.timezone.key})"
    parts = [[f"Spend in {report.currency} {days}"], _spend(report)] if report.groups else [[f"No calls {days}."]]
    if report.forecast:
        parts.append([f"Month-end forecast: {fixed_point(report.forecast, 2)} {report.currency}"])
    if report.budgets:
        parts.append(_budgets(report))
    parts.append([report.arrival.statement, *report.notes])
    return "\n\n".join("\n".join(lines) for lines in parts) + "\n"


def _spend(report: Report) -> list[str]:
    decimals = decimals_to_show(getattr(group.totals, name) for group in report.groups for name in _AMOUNTS)
    has_forecasts = report.groups[0].forecast is not None

    def row(labels: Iterable[str], totals: Totals, forecast: Money | None) -> list[str]:
        cells = [*labels, *(f"{getattr(totals, name):,}" for name in _COUNTS)]
        cells += [fixed_point(getattr(totals, name), decimals) for name in _AMOUNTS]
        return [*cells, "" if forecast is None else fixed_point(forecast, 2)] if has_forecasts else cells

    return ruled(
        [
            [*map(terminal_text, report.by), *_COUNTS, *_AMOUNTS, *(["forecast"] if has_forecasts else [])],
            *(row(map(terminal_text, labels), totals, forecast) for labels, totals, forecast in report.groups),
            row(["total", *[""] * (len(report.by) - 1)], report.total, None),
        ],
        len(report.by),
        has_total=True,
    )


def _budgets(report: Report) -> list[str]:
    decimals = decimals_to_show(amount for use in report.budgets for amount in (use.limit, use.spent))
    rows = [["budget", "per", "from", "limit", "spent", "used"]]
    for use in report.budgets:
        owner = "(whole gateway)" if use.budget.tenant is None else terminal_text(use.budget.tenant)
        owner += f", {terminal_text(use.part)}" if use.part else ""
        amounts = [fixed_point(amount, decimals) for amount in (use.limit, use.spent)]
        used = f"{use.per_mille // 10}.{use.per_mille % 10}%"
        rows.append([owner, use.budget.per, str(use.period.first), *amounts, used])
    return ruled(rows, 3)
