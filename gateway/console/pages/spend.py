import asyncio
from datetime import timedelta

from starlette.responses import Response

from gateway.console.chart import chart_of
from gateway.console.pages.selection import Selection
from gateway.console.problems import Problem
from gateway.console.reports import spend as reports
from gateway.console.visit import Visit
from gateway.console.words import decimals_for
from gateway.ledger.errors import BadQuery
from gateway.ledger.period import read_period
from gateway.ledger.reports.formats import spend_file
from gateway.ledger.reports.spend import Query
from gateway.model.budget import Budget


async def overview(visit: Visit) -> Response:
    chosen = Selection.of(visit)
    query = _query(visit, chosen)
    found = await visit.analysts.run(reports.overview, query, chosen.stack, visit.now, visit.analysts.behind())
    uses = sorted(found.report.budgets, key=lambda use: use.per_mille)
    return await visit.page(
        "spend",
        chosen=chosen,
        found=found,
        chart=await asyncio.to_thread(chart_of, chosen.period, found.days),
        decimals=decimals_for(found.total.cost),
        # A row has room for one budget, so as in the download it has the one nearest to its limit.
        fullest={use.budget.tenant: use for use in uses if not use.part},
        budgets=[use for use in reversed(uses) if use.budget.tenant == chosen.where.get("tenant")],
        statement_month=f"{min(chosen.period.last, max(chosen.today, chosen.period.first)):%Y-%m}",
    )


async def download(visit: Visit) -> Response:
    chosen = Selection.of(visit)
    if (form := visit.asked("format") or "csv") not in ("csv", "focus"):
        raise BadQuery("The format of a download is csv or focus.")
    query, behind = _query(visit, chosen), visit.analysts.behind()
    content, _ = await visit.analysts.run(spend_file, query, form, visit.now, behind, details=True)
    name = f"spend-{chosen.period.first}-to-{chosen.period.last}{'-focus' if form == 'focus' else ''}.csv"
    return Response(content, headers={"content-disposition": f'attachment; filename="{name}"'}, media_type="text/csv")


async def statement(visit: Visit) -> Response:
    if not (tenant := visit.asked("tenant")):
        raise Problem(400, "A statement is for one tenant", "Open Spend, and choose Statement in a tenant's row.")
    period = read_period(visit.asked("month"), None, None, visit.policy.timezone, visit.now)
    parts = await visit.analysts.run(reports.statement, period, tenant, visit.now, visit.analysts.behind())
    report, total, _ = parts[0]
    if not report.groups and tenant not in visit.policy.tenants:
        advice = "The policy does not have it, and it made no call in that month. Choose a tenant under Spend."
        raise Problem(404, "There is no such tenant", advice)
    earlier, later = (f"{day:%Y-%m}" for day in (period.first - timedelta(days=1), period.last + timedelta(days=1)))
    return await visit.page(
        "statement",
        tenant=tenant,
        parts=parts,
        report=report,
        total=total,
        decimals=decimals_for(total.cost),
        earlier=earlier,
        later=later if period.bounds()[1] <= visit.now.timestamp() * 1000 else None,
    )


def _query(visit: Visit, chosen: Selection) -> Query:
    policy, budgets = visit.policy, list[Budget]()
    if not chosen.where:
        budgets += policy.budgets
    # A budget is about all of a tenant's calls, so beside a part of them it would mislead.
    if not chosen.where and chosen.by == "tenant":
        budgets += [each for tenant in policy.tenants.values() for each in tenant.budgets if not each.each]
    elif list(chosen.where) == ["tenant"] and (tenant := policy.tenants.get(chosen.where["tenant"] or "")):
        budgets += tenant.budgets
    return Query(chosen.period, chosen.fields, chosen.where, budgets)
