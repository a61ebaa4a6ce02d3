"""Comparisons and the guard's findings in plain sentences."""

from collections.abc import Collection, Container, Mapping
from decimal import Decimal

from gateway.rules.prompts.comparison import Comparison
from gateway.rules.prompts.guard import LEAST_USERS, Regression

# By the guard's name for each: the report's name, and a person's.
_MEASURES = {
    "error_rate": ("error_rate", "error rate"),
    "p95": ("p95_ms", "p95 duration"),
    "cost": ("cost_per_call", "cost per call"),
    "negative_feedback": ("negative_feedback_rate", "negative feedback"),
}


def verdict(comparison: Comparison, reasons: Mapping[str, Mapping[str | None, str]], ended: Container[str] = ()) -> str:
    """Says of each version whether it is rolled back and, unless it has `ended` for all its tenants, how it compares.

    `reasons` has those of the rollbacks in force, by version and then by tenant. The tenant None is everyone.
    """
    sentences = []
    for version in comparison.versions:
        if version in reasons:
            sentences.append(_rolled_back(version, reasons[version]))
        if version not in ended and version != comparison.baseline:
            sentences.append(_against_baseline(comparison, version))
    return " ".join(sentences) or f"There is no version to compare with {comparison.baseline}."


def explain(finding: Regression, stable: str) -> str:
    name, words = _MEASURES[finding.measure]
    if name != "cost_per_call":
        compared = f"{amount(name, finding.candidate)} against {amount(name, finding.stable)} for {stable}"
    elif finding.stable:
        compared = f"{finding.candidate / finding.stable - 1:,.1%} above that of {stable}"
    else:
        compared = f"above that of {stable}, whose calls were free"
    users = f"{finding.candidate_users:,} users{f' among {finding.tenants:,} tenants' if finding.tenants > 1 else ''}"
    return f"its {words} was {compared}, over {finding.candidate_calls:,} calls by {users}"


def some_names(names: Collection[str]) -> str:
    """Such as `acme, globex, initech and 12 more`."""
    first = sorted(names)[:3]
    *others, last = [*first, f"{len(names) - 3:,} more"] if len(names) > 3 else first
    return f"{', '.join(others)} and {last}" if others else last


def amount(measure: str, value: float | str, *, signed: bool = False) -> str:
    """A figure of a report's row, with its unit."""
    sign = "+" if signed else ""
    if isinstance(value, str):
        return f"{Decimal(value):{sign}f}"
    if measure.endswith("_rate"):
        return f"{value:{sign}.1%}"
    return f"{value:{sign},.0f}{' ms' if measure.endswith('_ms') else ''}"


def _rolled_back(version: str, reasons: Mapping[str | None, str]) -> str:
    if None in reasons:
        whom, reason = "", reasons[None]
    else:
        whom = f" for {some_names([tenant for tenant in reasons if tenant])}"
        reason = next(iter(reasons.values())) if len(reasons) == 1 else ""
    return f"{version} is rolled back{whom}{': ' if reason else ''}{reason.rstrip('.')}."


def _against_baseline(comparison: Comparison, version: str) -> str:
    baseline = comparison.baseline
    judged = [
        (name, words, found.estimate)
        for name, words in _MEASURES.values()
        if (found := comparison.difference(version, name)) and found.users >= LEAST_USERS
    ]
    if not judged:
        within = f" with the same `{comparison.tag}`" if comparison.tag else ""
        return f"It is too early to compare {version} with {baseline}: each needs {LEAST_USERS} users{within}."
    changes = [(e, f"{words} ({_change(comparison, version, name, e.value)})") for name, words, e in judged]
    # Under a millionth is rounding.
    worse = " and ".join(text for estimate, text in changes if estimate.low > 1e-6)
    better = " and ".join(text for estimate, text in changes if estimate.high < -1e-6)
    if worse:
        return f"{version} looks worse than {baseline} in {worse}{f', but better in {better}' if better else ''}."
    if better:
        return f"{version} looks better than {baseline} in {better}."
    return f"{version} shows no clear difference from {baseline}."


def _change(comparison: Comparison, version: str, measure: str, difference: float) -> str:
    """A cost is given as a share of the baseline's, since a call's own is too small to mean much to a reader."""
    if measure != "cost_per_call":
        return amount(measure, difference, signed=True)
    if not (usual := comparison.baseline_figure(version, measure)):
        return "up from nothing"
    return f"{difference / usual:+,.1%}"
