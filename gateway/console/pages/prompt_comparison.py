"""How two versions of a prompt differ, laid out for a page."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from gateway.console.formatting import NOTHING
from gateway.rules.prompts.guard import LEAST_USERS
from gateway.rules.prompts.verdict import amount

# With whether less is better.
_MEASURES = {
    "error_rate": ("Errors", True),
    "p50_ms": ("Duration, p50", True),
    "p95_ms": ("Duration, p95", True),
    "first_token_p50_ms": ("First token, p50", True),
    "first_token_p95_ms": ("First token, p95", True),
    "cost_per_call": ("Cost per call", True),
    "negative_feedback_rate": ("Thumbs down, of rated", True),
    "rated_rate": ("Rated", False),
    "output_tokens_per_call": ("Output tokens per call", False),
    "truncation_rate": ("Cut off at the cap", True),
    "cache_hit_rate": ("Cache hits", False),
}
_ALWAYS_SHOWN = ("error_rate", "p50_ms", "p95_ms", "cost_per_call", "negative_feedback_rate")
_MOST_DIFF_LINES = 2000


@dataclass(frozen=True, slots=True)
class DifferenceInterval:
    difference: str
    low: str
    high: str
    judgement: str  # worse, better, higher, lower or unclear
    marks: tuple[float, ...]  # low, difference and high, in percent of a line whose middle is no difference


class MeasureCell(NamedTuple):
    value: str
    interval: DifferenceInterval | None


def measure_rows(rows: list[dict[str, Any]]) -> Iterator[tuple[str, list[MeasureCell]]]:
    """`rows` are a report's, the baseline first."""
    for name, (title, _) in _MEASURES.items():
        if name in _ALWAYS_SHOWN or any(row[name] for row in rows):
            yield title, [MeasureCell(_shown(name, row[name]), _interval(name, row, rows[0])) for row in rows]


def diff_lines(diff: str) -> list[tuple[str, str, str]]:
    """Each line's kind, sign and text."""
    kinds = {"+": "added", "-": "removed", " ": "same"}
    body = diff.split("\n")[3:]
    lines = [(kinds[line[0]], line[0], line[1:]) if line[:1] in kinds else ("gap", "", "⋯") for line in body]
    if len(lines) > _MOST_DIFF_LINES:
        lines[_MOST_DIFF_LINES:] = [("gap", "", "The rest is left out. `gateway prompts diff` prints all of it.")]
    return lines


def _interval(name: str, row: dict[str, Any], baseline: dict[str, Any]) -> DifferenceInterval | None:
    if not (found := row["differences"].get(name)):
        return None
    low, middle, high = ends = [float(found[part]) for part in ("low", "difference", "high")]
    up, down = ("worse", "better") if _MEASURES[name][1] else ("higher", "lower")
    # As in the verdict, a handful of users settles nothing.
    is_judged = min(row["users"], baseline["users"]) >= LEAST_USERS
    judgement = up if is_judged and low > 0 else down if is_judged and high < 0 else "unclear"
    reach = max(abs(low), abs(middle), abs(high)) or 1
    texts = [_shown(name, found[part], signed=True) for part in ("difference", "low", "high")]
    return DifferenceInterval(texts[0], texts[1], texts[2], judgement, tuple(50 + 44 * end / reach for end in ends))


def _shown(name: str, value: float | str | None, *, signed: bool = False) -> str:
    if value is None:
        return NOTHING
    if isinstance(value, str):
        value = f"{Decimal(value):.{6 if abs(Decimal(value)) >= Decimal('0.00001') else 9}f}" if Decimal(value) else "0"
    return amount(name, value, signed=signed).replace("-", "−")
