"""What a tenant can ask about itself."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.config.policy import Tenant
from gateway.model.errors import gateway_error
from gateway.model.money import format_money
from gateway.pipeline.models import find_model, listed_models
from gateway.pipeline.options import MAX_TEXT
from gateway.pipeline.phases.authenticate import find_key, tenant_of
from gateway.server.errors import is_anthropic, is_google
from gateway.server.requests import calling_tenant, headers_of, json_response, key_of, runtime_of
from gateway.state.budgets.types import BudgetStatus
from gateway.wire.json import Document


async def list_models(request: Request) -> Response:
    names = listed_models(runtime_of(request).policy, _browsing_tenant(request))
    models = [_describe(request, name) for name in names]
    if is_anthropic(request):
        ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
        return json_response({"data": models, "has_more": False, **ends})
    if is_google(request):
        return json_response({"models": models})
    return json_response({"object": "list", "data": models})


async def get_model(request: Request) -> Response:
    name = request.path_params["name"][:256]
    find_model(runtime_of(request).policy, _browsing_tenant(request), name)
    return json_response(_describe(request, name))


async def get_record(request: Request) -> Response:
    record = await own_record(request, calling_tenant(request), request.path_params["id"])
    return Response(record, media_type="application/json")


async def own_record(request: Request, tenant: Tenant, request_id: str) -> bytes:
    record = await runtime_of(request).ledger.find(request_id, tenant.name)
    if record is None:
        raise gateway_error(
            "not_found", "No call of yours has this id. A call's record can take 2 s to appear after it has ended."
        )
    return record


async def get_budgets(request: Request) -> Response:
    """A budget with `each` is shown for this key, and for the `user` and `tag:NAME` in the query."""
    key, runtime, asked = key_of(request), runtime_of(request), request.query_params
    tags = {name.removeprefix("tag:"): value[:MAX_TEXT] for name, value in asked.items() if name.startswith("tag:")}
    user = asked.get("user", "")[:MAX_TEXT] or None
    budget_statuses = await runtime.admission.budget_statuses(tenant_of(key), key.name, user, tags)
    if not all(budget_status.is_known for budget_status in budget_statuses):
        message = "The gateway cannot read what has been spent. Try again shortly."
        raise gateway_error("ledger_unavailable", message, retry_after=1)
    return json_response(
        {"currency": runtime.policy.currency, "budgets": [_standing(each) for each in budget_statuses]}
    )


def _standing(budget_status: BudgetStatus) -> Document:
    budget = budget_status.budget
    return {
        "name": budget.name,
        "field": budget.each or (budget.only[0] if budget.only else None),
        "value": budget_status.value,
        "per": budget.per,
        **{name: format_money(getattr(budget_status, name)) for name in ("limit", "spent", "held", "left")},
        "on_limit": budget.on_limit,
        "resets_at": budget_status.resets_at.isoformat(),
    }


def _browsing_tenant(request: Request) -> Tenant:
    """Google's clients may put the key in the query."""
    if not (key := request.query_params.get("key")):
        return calling_tenant(request)
    runtime, headers = runtime_of(request), {b"x-goog-api-key": key.encode()} | headers_of(request.scope)
    return tenant_of(find_key(runtime.policy, headers, runtime.clock.wall()))


def _describe(request: Request, name: str) -> Document:
    if is_anthropic(request):
        return {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    if is_google(request):
        methods = ["generateContent", "countTokens"]
        return {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods}
    return {"id": name, "object": "model", "created": 0, "owned_by": "gateway"}


ROUTES = [
    Route("/v1/models", list_models),
    Route("/v1/models/{name:path}", get_model),
    Route("/v1beta/models", list_models),
    Route("/v1beta/models/{name:path}", get_model),
    Route("/gateway/budget", get_budgets),
    Route("/gateway/requests/{id}", get_record),
]
