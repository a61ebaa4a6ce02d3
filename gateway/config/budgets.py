"""The `budgets` lists, of a tenant and of the whole gateway."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from gateway.config import values as v
from gateway.config.document import Document
from gateway.config.section import Section
from gateway.config.tree import KeyPath
from gateway.model.budget import Budget, Downgrade, Per
from gateway.model.money import to_money

MAX_BUDGETS = 32


def _field(text: str) -> str:
    kind, _, name = (part.strip() for part in v.label(text).partition(":"))
    if (kind.lower(), bool(name)) not in (("user", False), ("key", False), ("tag", True)):
        raise ValueError("Write `user`, `key`, or `tag:` and a tag's name, such as tag:team.")
    return f"tag:{name}" if name else kind.lower()


def _tag(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in v.label(text).partition("="))
    if not (name and value):
        raise ValueError("Write the tag's name and value, such as feature=search.")
    return f"tag:{name}", value


class DowngradeSection(Section):
    at: v.Percent = Field(description="From this share of the limit on, such as 80%.")
    model: v.Label = Field(description="The cheaper entry of `models` that calls move to.")


class BudgetSection(Section):
    limit: v.Amount = Field(description="In the policy's currency. 0 allows only free calls.")
    per: v.Choice[Per] = Field(description="A calendar period. A week starts on Monday.")
    name: v.Label | None = Field(None, description="Shown in refusals and alerts.")
    each: Annotated[str, v.scalar(_field, {"type": "string"})] | None = Field(
        None, description="user, key or tag:NAME: each of them has the limit to itself."
    )
    user: v.Label | None = Field(None, description="Counts only this end user's calls.")
    key: v.Label | None = Field(None, description="Counts only the calls of the key with this `name`.")
    tag: Annotated[tuple[str, str], v.scalar(_tag, {"type": "string"})] | None = Field(
        None, description="Counts only calls with this tag, such as feature=search."
    )
    timezone: v.Timezone | None = Field(None, description="Default: the policy's.")
    on_limit: v.Choice[Literal["refuse", "warn"]] = Field("refuse", description="Default: refuse.")
    downgrade: DowngradeSection | None = Field(None, description="Moves calls to a cheaper model near the limit.")
    alerts: v.OneOrMore[v.Percent] = Field([80, 100], description="Shares that fire the webhook. Default: 80%, 100%.")
    count: v.Choice[Literal["cost", "upper_bound"]] = Field(
        "cost", description="upper_bound counts a call with estimated usage at the most that it can have cost."
    )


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
    )
