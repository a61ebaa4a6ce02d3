from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.control.reports.pool import report_pool_of
from gateway.ledger.errors import BadQuery, respell_options
from gateway.ledger.period import read_period
from gateway.ledger.reports.formats import spend_file
from gateway.ledger.reports.spend import SpendQuery
from gateway.model.errors import invalid
from gateway.server.admin.access import require_operator
from gateway.server.requests import runtime_of

_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "focus": "text/csv", "table": "text/plain"}
_SETTINGS = ("month", "from", "to", "by", "format", "details")


async def spend(request: Request) -> Response:
    """Any parameter that is not a setting narrows the report, as in `tenant=acme`."""
    require_operator(request, "viewer")
    runtime, asked = runtime_of(request), request.query_params
    if (form := asked.get("format", "json")) not in _MEDIA_TYPES:
        raise invalid(f"`format` must be one of {', '.join(_MEDIA_TYPES)}.", "format")
    if repeated := next((name for name in asked if len(asked.getlist(name)) > 1), None):
        raise invalid(
            f"Give `{repeated[:64]}` once. Fields of `by` have commas between them; a filter takes one value."
        )
    if (details := asked.get("details", "false")) not in ("true", "false"):
        raise invalid("`details` must be true or false.", "details")
    policy, now = runtime.policy, datetime.fromtimestamp(runtime.clock.wall(), UTC)
    where = {name: value or None for name, value in asked.items() if name not in _SETTINGS}
    budgets = [*policy.budgets, *(budget for tenant in policy.tenants.values() for budget in tenant.budgets)]
    try:
        period = read_period(asked.get("month"), asked.get("from"), asked.get("to"), policy.timezone, now)
        query, analysts = SpendQuery(period, asked.get("by", "tenant"), where, budgets), report_pool_of(request)
        content, arrival = await analysts.run(
            spend_file, query, form, now, analysts.behind(), details=details == "true"
        )
    except BadQuery as error:
        raise invalid(respell_options("`{}`".format, error)) from None
    records = " ".join(arrival.statement.split())[:2048].encode("ascii", "backslashreplace").decode()
    return Response(content, headers={"x-gateway-records": records}, media_type=_MEDIA_TYPES[form])


ROUTES = [Route("/admin/spend", spend)]
