"""Prompts for operators: reports, history and differences, and rolling back or resuming."""

from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.control.reports.pool import picklable_prompt, report_pool_of
from gateway.ledger.prompts import rollbacks
from gateway.ledger.prompts.report import DEFAULT_MAX_CALLS, PromptQuery, parse_time, report_as_json, version_diff
from gateway.model.errors import gateway_error, invalid
from gateway.server.admin.access import require_operator
from gateway.server.requests import json_response, query_number, runtime_of, small_body
from gateway.wire.body import Body

_MOST_CALLS = 200_000  # a replica's memory and time are for calls; the command takes more
_SETTINGS = ("since", "until", "tag", "against", "guard-only", "max-calls", "tenant")


async def list_prompts(request: Request) -> Response:
    require_operator(request, "viewer")
    runtime = runtime_of(request)
    undone = await runtime.ledger.read(rollbacks.in_force)
    prompts = [
        {
            "name": name,
            "versions": list(prompt.versions),
            "stable": prompt.stable,
            "rollout": [{"version": version, "percent": buckets / 100} for version, buckets in prompt.shares],
            "guarded": prompt.guard is not None,
            "rollbacks": [one.to_json() for one in undone if one.prompt == name and one.version != prompt.stable],
            "report": f"/admin/prompts/{name}/report",
        }
        for name, prompt in runtime.policy.prompts.items()
    ]
    return json_response({"prompts": prompts})


async def report(request: Request) -> Response:
    require_operator(request, "viewer")
    runtime, asked, name = runtime_of(request), request.query_params, request.path_params["name"]
    if asked.keys() - set(_SETTINGS) or asked.get("guard-only", "true") not in ("true", "false"):
        raise invalid(f"The parameters are {', '.join(_SETTINGS)}, and `guard-only` is true or false.")
    now, prompt = runtime.clock.wall(), runtime.policy.prompts.get(name)
    since, until = (parse_time(asked.get(end), runtime.policy.timezone, now) for end in ("since", "until"))
    most = query_number(request, "max-calls", _MOST_CALLS) or DEFAULT_MAX_CALLS
    guard_only = asked.get("guard-only") == "true"
    tag, against, tenant = (asked.get(setting) or None for setting in ("tag", "against", "tenant"))
    query = PromptQuery(name, since, until, tag, against, guard_only, most, tenant)
    return json_response(await report_pool_of(request).run(report_as_json, picklable_prompt(prompt), query, now))


async def history(request: Request) -> Response:
    require_operator(request, "viewer")
    read = partial(
        rollbacks.history, prompt=request.path_params["name"], before=query_number(request, "before", 2**31 - 1)
    )
    return json_response({"history": [entry.to_json() for entry in await runtime_of(request).ledger.read(read)]})


async def difference(request: Request) -> Response:
    require_operator(request, "viewer")
    runtime, asked, name = runtime_of(request), request.query_params, request.path_params["name"]
    if not (asked.get("from") and asked.get("to")):
        raise invalid("Name two versions, as in ?from=1.0.0&to=1.1.0.")
    prompt = runtime.policy.prompts.get(name)
    text = await runtime.ledger.read_report(lambda db: version_diff(db, name, prompt, asked["from"], asked["to"]))
    return json_response({"diff": text})


async def roll_back(request: Request) -> Response:
    return await _change(request, rollbacks.roll_back)


async def resume(request: Request) -> Response:
    return await _change(request, rollbacks.resume)


async def _change(request: Request, change: Callable[..., list[str]]) -> Response:
    operator, runtime = require_operator(request, "admin"), runtime_of(request)
    if (prompt := runtime.policy.prompts.get(request.path_params["name"])) is None:
        raise gateway_error("not_found", "The policy has no such prompt. GET /admin/prompts lists them.")
    body = Body(await small_body(request) or b"{}").fields
    # A misspelt `version` or `tenant` must not be taken for all of them.
    if body.keys() - {"version", "tenant", "reason"} or not all(type(v) is str or v is None for v in body.values()):
        raise invalid('The body is empty, or like {"version": "1.1.0", "tenant": "acme", "reason": "wrong tone"}.')
    # A tenant that has left the policy can still be resumed.
    if (
        (tenant := body.get("tenant")) is not None
        and change is rollbacks.roll_back
        and tenant not in runtime.policy.tenants
    ):
        raise gateway_error("not_found", "The policy has no such tenant. Check its name, or name none for all.")
    why = (body.get("version"), operator.name, body.get("reason") or "", runtime.clock.wall())
    changed = await runtime.ledger.write(lambda connection: change(connection, prompt, *why, tenant=tenant))
    return json_response({"prompt": prompt.name, "tenant": tenant, "changed": changed})


ROUTES = [
    Route("/admin/prompts", list_prompts),
    Route("/admin/prompts/{name:path}/report", report),
    Route("/admin/prompts/{name:path}/history", history),
    Route("/admin/prompts/{name:path}/diff", difference),
    Route("/admin/prompts/{name:path}/rollback", roll_back, methods=["POST"]),
    Route("/admin/prompts/{name:path}/resume", resume, methods=["POST"]),
    Route("/admin/prompts/{name}", report),
]
