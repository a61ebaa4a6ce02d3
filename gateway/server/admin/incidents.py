"""Incident controls and the audit trail. A body's fields are the arguments of the desk's operation."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.control.incidents.controls import IncidentControls
from gateway.control.incidents.online import applying_changes, worker_controls
from gateway.ledger.audit import MAX_ENTRIES
from gateway.ledger.overrides import Override
from gateway.model.errors import invalid
from gateway.server.admin.access import require_operator
from gateway.server.requests import json_body, json_response, query_number, runtime_of


async def in_force(request: Request) -> Response:
    desk = worker_controls(runtime_of(request), require_operator(request, "viewer").name)
    return json_response({"overrides": [each.to_json() for each in await desk.in_force()]})


async def trail(request: Request) -> Response:
    desk = worker_controls(runtime_of(request), require_operator(request, "viewer").name)
    if request.query_params.keys() - {"subject", "before", "limit"}:
        raise invalid("The parameters are subject, before and limit.")
    before, limit = query_number(request, "before", 2**31 - 1), query_number(request, "limit", MAX_ENTRIES)
    entries = await desk.trail(request.query_params.get("subject"), before, limit or 100)
    return json_response({"entries": [entry.to_json() for entry in entries]})


async def purge(request: Request) -> Response:
    async with applying_changes(runtime_of(request), require_operator(request, "admin").name) as desk:
        body = await json_body(request)
        everything = body.pop("all", None)
        if not isinstance(everything, bool | None):
            raise invalid("`all` is true or false.", "all")
        terms = _texts(body, (), ("tenant", "model", "prompt", "source"))
        order, removed = await desk.purge(everything=bool(everything), **terms)
    return json_response({**order.to_json(), "removed": removed})


def _change(
    path: str, operation: Callable[..., Awaitable[Override]], needed: list[str], optional: list[str], *fixed: str
) -> Route:
    async def endpoint(request: Request) -> Response:
        async with applying_changes(runtime_of(request), require_operator(request, "admin").name) as desk:
            override = await operation(desk, *fixed, **_texts(await json_body(request), needed, optional))
        return json_response(override.to_json())

    return Route(f"/admin/incident/{path}", endpoint, methods=["POST"])


def _texts(body: dict[str, Any], needed: Collection[str], optional: Collection[str]) -> dict[str, str]:
    # A misspelt `model` must not be taken for the whole provider.
    if body.keys() - {*needed, *optional, "reason"}:
        raise invalid(f"The body has an unknown field. This route takes {', '.join((*needed, *optional, 'reason'))}.")
    given = {name: value for name, value in body.items() if value is not None}
    if isinstance(given.get("amount"), int | float):
        given["amount"] = repr(given["amount"])
    for name in (*needed, *given):
        if not isinstance(given.get(name), str):
            raise invalid(f"Give `{name}`, as a string.", name)
    return {"reason": "", **given}


ROUTES = [
    Route("/admin/incident", in_force),
    Route("/admin/audit", trail),
    _change("disable/target", IncidentControls.disable_target, ["provider"], ["model"]),
    _change("disable/tenant", IncidentControls.disable_tenant, ["tenant"], []),
    _change("disable/key", IncidentControls.disable_key, ["key"], ["tenant"]),
    _change("enable/target", IncidentControls.enable_target, ["provider"], ["model"]),
    _change("enable/tenant", IncidentControls.enable_tenant, ["tenant"], []),
    _change("enable/key", IncidentControls.enable_key, ["key"], ["tenant"]),
    _change("clear/pause", IncidentControls.clear, ["provider"], ["model"], "pause"),
    _change("clear/circuit", IncidentControls.clear, ["provider"], ["model"], "circuit"),
    _change("top-up", IncidentControls.top_up, ["budget", "amount"], ["value"]),
    _change("withdraw", IncidentControls.withdraw_top_up, ["id"], []),
    Route("/admin/incident/purge", purge, methods=["POST"]),
]
