"""The queries behind the pages about prompts."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from gateway.ledger import audit
from gateway.ledger.period import Period
from gateway.ledger.prompts import rollbacks
from gateway.ledger.prompts.report import PromptQuery, PromptReport, prompt_report, version_diff
from gateway.ledger.reports.spend import SpendQuery, spend_report
from gateway.ledger.reports.sums import SpendTotals
from gateway.rules.prompts.rollout import Prompt

HISTORY_PAGE_SIZE = 20
_MAX_LABELS = 100


@dataclass(frozen=True, slots=True)
class PromptPage:
    report: PromptReport
    compared: tuple[str, str] | None  # the two versions of the diff
    diff: str
    history: list[audit.AuditEntry]  # with one more than HISTORY_PAGE_SIZE if there are older entries


def totals_by_prompt(db: Connection, prompts: Set[str], period: Period, now: datetime) -> dict[str, SpendTotals]:
    """Return the totals of these prompts and of the busiest application labels, the busiest first."""
    report = spend_report(db, SpendQuery(period, "prompt"), now)
    groups = sorted(report.groups, key=lambda group: -group.totals.requests)
    ranked = enumerate((name, totals) for (name,), totals, _ in groups if name)
    return {name: totals for rank, (name, totals) in ranked if rank < _MAX_LABELS or name in prompts}


def prompt_page(
    db: Connection,
    prompt: Prompt | None,
    query: PromptQuery,
    versions: tuple[str | None, str | None],
    before: int | None,
    now: float,
) -> PromptPage:
    """Gather one prompt's report, a page of its history and a diff.

    `prompt` is None if the name is not in the policy, but only a label that an application sends. `versions` are the
    old and the new one for the diff, which by default compares the stable version with a candidate. `before` is a
    paging cursor: the history has only entries with lower ids.
    """
    report = prompt_report(db, prompt, query, now)
    history = rollbacks.history(db, query.name, before=before, limit=HISTORY_PAGE_SIZE + 1)
    if prompt is None or len(prompt.versions) < 2:
        return PromptPage(report, None, "", history)
    other = next(number for number in (*prompt.candidates, *prompt.versions) if number != prompt.stable)
    is_newer = list(prompt.versions).index(other) < list(prompt.versions).index(prompt.stable)
    default = (prompt.stable, other) if is_newer or prompt.candidates else (other, prompt.stable)
    old, new = versions[0] or default[0], versions[1] or default[1]
    return PromptPage(report, (old, new), version_diff(db, query.name, prompt, old, new), history)
