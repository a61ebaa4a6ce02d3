import asyncio
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.ledger import formats
from gateway.ledger.period import read_period
from gateway.ledger.report import Query
from gateway.model.errors import invalid
from gateway.server.admin.access import operator_of
from gateway.server.requests import runtime_of

_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "focus": "text/csv", "table": "text/plain"}
_SETTINGS = ("month", "from", "to", "by", "format", "details")


async def spend(request: Request) -> Response:
    """Any parameter that is not a setting narrows the report, as in `tenant=acme`."""
    operator_of(request, "viewer")
    runtime, asked = runtime_of(request), request.query_params
    if (form := asked.get("format", "json")) not in _MEDIA_TYPES:
        raise invalid(f"`format` must be one of {', '.join(_MEDIA_TYPES)}.", "format")
    if repeated := next((name for name in asked if len(asked.getlist(name)) > 1), None):
        raise invalid(
            f"Give `{repeated[:64]}` once. Fields of `by` have commas between them; a filter takes one value."
        )
    if (details := asked.get("details", "false")) not in ("true", "false"):
        raise invalid("`details` must be true or false.", "details")
    now = datetime.fromtimestamp(runtime.clock.wall(), UTC)
    period = read_period(asked.get("month"), asked.get("from"), asked.get("to"), runtime.policy.timezone, now)
    where = {name: value or None for name, value in asked.items() if name not in _SETTINGS}
    budgets = [*runtime.policy.budgets, *(b for tenant in runtime.policy.tenants.values() for b in tenant.budgets)]
    query = Query(period, formats.fields_for(form, asked.get("by", "tenant")), where, budgets)
    report = await runtime.ledger.report(query, now)
    text = await asyncio.to_thread(formats.render, report, form, details=details == "true")
    arrival = " ".join(report.arrival.statement.split())[:2048].encode("ascii", "backslashreplace").decode()
    return Response(text, headers={"x-gateway-records": arrival}, media_type=_MEDIA_TYPES[form])


ROUTES = [Route("/admin/spend", spend)]
