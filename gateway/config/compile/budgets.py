"""Compiles the `budgets` lists, of a tenant and of the whole gateway."""

from zoneinfo import ZoneInfo

from gateway.config.schema.budgets import BudgetSection
from gateway.config.source.document import Document
from gateway.config.source.tree import KeyPath
from gateway.model.budget import Budget, Downgrade
from gateway.model.money import to_money

MAX_BUDGETS = 32


def compile_budgets(
    document: Document, tenant: str | None, sections: list[BudgetSection], timezone: ZoneInfo
) -> tuple[Budget, ...]:
    path: KeyPath = ("budgets",) if tenant is None else ("tenants", tenant, "budgets")
    if len(sections) > MAX_BUDGETS:
        document.fault(path, f"There are {len(sections)} budgets. Keep at most {MAX_BUDGETS}; `each` can replace many.")
    return tuple(_compile(document, (*path, n), tenant, section, timezone) for n, section in enumerate(sections))


def _compile(document: Document, path: KeyPath, tenant: str | None, section: BudgetSection, zone: ZoneInfo) -> Budget:
    selectors = sorted(section.given("each", "user", "key", "tag"))
    if selectors and tenant is None:
        document.fault((*path, selectors[0]), "A budget over the whole gateway counts every call. Move it to a tenant.")
    elif len(selectors) > 1:
        document.fault((*path, selectors[1]), f"This cannot go with `{selectors[0]}`. Write two budgets, or drop one.")
    shares = [*section.alerts, *([section.downgrade.at] if section.downgrade else [])]
    if any(0 < share < 1 for share in shares):
        document.warn(path, "A share here is under 1%. For four fifths, write 80%, not 0.8.")
    return Budget(
        tenant=tenant,
        limit=to_money(section.limit),
        per=section.per,
        timezone=section.timezone or zone,
        name=section.name,
        each=section.each,
        only=("user", section.user) if section.user else ("key", section.key) if section.key else section.tag,
        on_limit=section.on_limit,
        downgrade=Downgrade(section.downgrade.at, section.downgrade.model) if section.downgrade else None,
        alerts=tuple(sorted(set(section.alerts))),
        counts_upper_bounds=section.count == "upper_bound",
        counts_loose_bounds=bool(section.given("count")),
    )
