"""The OpenAPI description of everything under /admin."""

import re
from functools import cache
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway import __version__
from gateway.rules.prompts.comparison import MEASURES
from gateway.server.admin.access import require_operator
from gateway.server.requests import json_response

Json: TypeAlias = dict[str, Any]


def _text(about: str = "", **more: Any) -> Json:
    return {"type": "string", **({"description": about} if about else {}), **more}


def _count(about: str, most: int) -> Json:
    return {"type": "integer", "description": about, "minimum": 1, "maximum": most}


def _object(required: Json, optional: Json | None = None, **more: Any) -> Json:
    return {"type": "object", "required": list(required), "properties": required | (optional or {}), **more}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _or_null(schema: Json) -> Json:
    return {"anyOf": [schema, {"type": "null"}]}


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


_TEXT, _TIME = _text(), _text(format="date-time")
_WHOLE, _NUMBER, _FLAG, _ANY = {"type": "integer"}, {"type": "number"}, {"type": "boolean"}, {"type": "object"}
_MONEY = _text("A decimal in the policy's currency, exact to 1e-9.", pattern=r"^-?\d+(\.\d+)?$")
_REASON = {"reason": _text("For the audit trail.", maxLength=1000)}
_WHY = {"at": _TIME, "actor": _TEXT, "reason": _TEXT}
_BEFORE = {"before": _count("The id of the last entry of the page before.", 2**31 - 1)}
_PROVIDER, _MODEL = {"provider": _TEXT}, {"model": _text("As the provider knows it. Absent: all of its models.")}
_TENANT, _KEY = {"tenant": _TEXT}, {"key": _text("The key's name, its hash or the start of that, or the key itself.")}
_ROLLBACK = {"version": _text("Absent: every candidate."), "tenant": _text("Absent: every tenant.")}
_WHOSE = {"tenant": _or_null(_TEXT) | {"description": "Null: every tenant."}}
_FIELDS = ("tenant", "cost_center", "key", "user", "model", "provider", "provider_model", "prompt", "prompt_version")
_MOMENT = "ISO 8601, or a duration such as 24h for so long ago."

_SCHEMAS = {
    "Error": _object({"error": _object({"message": _text("The cause and the fix.")}, {"code": _or_null(_TEXT)})}),
    "SpendRow": _object(
        dict.fromkeys(("requests", "input_tokens", "output_tokens"), _WHOLE)
        | dict.fromkeys(("cost", "estimated_cost", "saved"), _MONEY),
        description="Also has each field of `by`, and more figures with `details`.",
    ),
    "Entry": _object({"id": _WHOLE, **_WHY, "action": _TEXT, "subject": _TEXT, "details": _ANY}),
    "Override": _object(
        {"id": _TEXT, "kind": _TEXT, **_WHY, "expires_at": _or_null(_TIME)},
        {"removed": _or_null(_WHOLE) | {"description": "For a purge: the entries that this worker removed."}},
        description="Also has the terms that it was given, such as `provider` or `tenant`.",
    ),
    "Rollback": _object({"prompt": _TEXT, "version": _TEXT, **_WHOSE, **_WHY, "evidence": _ANY}),
    "Prompt": _object(
        {"name": _TEXT, "versions": _list(_TEXT), "stable": _TEXT, "guarded": _FLAG, "report": _TEXT}
        | {"rollout": _list(_object({"version": _TEXT, "percent": _NUMBER})), "rollbacks": _list(_named("Rollback"))}
    ),
    "Version": _object(
        {"version": _TEXT, "requests": _WHOLE, "users": _WHOLE, "cost": _MONEY}
        | {"rolled_back": _FLAG | {"description": "For everyone, or for each tenant with calls in the report."}}
        | {"rolled_back_for": _list(_TEXT) | {"description": "The tenants with a rollback of their own."}}
        | {name: _or_null(_MONEY if name == "cost_per_call" else _NUMBER) for name in MEASURES}
        | {"differences": _ANY | {"description": "By measure: `difference`, and its 95% interval `low` to `high`."}}
    ),
    "PromptReport": _object(
        {"prompt": _TEXT, "from": _TIME, "to": _TIME, "against": _TEXT, "verdict": _TEXT, "notes": _list(_TEXT)}
        | {**_WHOSE, "rollbacks": _list(_named("Rollback")), "versions": _list(_named("Version"))}
    ),
    "Changed": _object({"prompt": _TEXT, **_WHOSE, "changed": _list(_TEXT)}),
}
_SPEND = {
    "month": _text("Such as 2030-01. Default: this month."),
    "from": _text("The first day, instead of `month`.", format="date"),
    "to": _text("The last day. Default: today.", format="date"),
    "by": _text(f"Any of {', '.join(_FIELDS)}, day, tags and tag:NAME, with commas.", default="tenant"),
    "format": _text(enum=["json", "csv", "focus", "table"], default="json"),
    "details": _FLAG | {"description": "Adds the forecast, the budget and more figures."},
} | dict.fromkeys(_FIELDS, _text("Only calls with this value; if empty, with none. `tag:NAME` works alike."))
_REPORT = {
    "since": _text(f"{_MOMENT} Default: the rollout's present stage, within the last week."),
    "until": _text(_MOMENT),
    "tag": _text("Compares within each value of this tag."),
    "tenant": _text("Only this tenant's calls and the rollbacks that apply to it."),
    "against": _text("The version to compare with. Default: the stable one."),
    "guard-only": _FLAG | {"description": "Only the calls that the guard counts."},
    "max-calls": _count("Reads the latest so many calls. Default: 20,000.", 200_000),
}
_TRAIL = {"subject": _text("Such as tenant:acme."), **_BEFORE, "limit": _count("Default: 100.", 1000)}

# Each with its summary, its reply and its parameters.
_READS: dict[str, tuple[str, Json, Json]] = {
    "spend": ("Report spend", _list(_named("SpendRow")), _SPEND),
    "prompts": ("List the policy's prompts", _object({"prompts": _list(_named("Prompt"))}), {}),
    "prompts/{name}": ("Compare versions, by the short address", _named("PromptReport"), _REPORT),
    "prompts/{name}/report": ("Compare a prompt's versions", _named("PromptReport"), _REPORT),
    "prompts/{name}/history": ("List a prompt's changes", _object({"history": _list(_named("Entry"))}), _BEFORE),
    "prompts/{name}/diff": ("Diff two versions", _object({"diff": _TEXT}), {"from": _TEXT, "to": _TEXT}),
    "incident": ("List the overrides in force", _object({"overrides": _list(_named("Override"))}), {}),
    "audit": ("Read the audit trail, newest first", _object({"entries": _list(_named("Entry"))}), _TRAIL),
    "openapi.json": ("Get this description", _ANY, {}),
}
# Each with its summary, and its body's required and optional fields.
_CHANGES: dict[str, tuple[str, Json, Json]] = {
    "prompts/{name}/rollback": ("Send a candidate's users to the stable version", {}, _ROLLBACK),
    "prompts/{name}/resume": ("Undo one tenant's rollback, or all rollbacks", {}, _ROLLBACK),
    "incident/disable/target": ("Disable a provider or one of its models", _PROVIDER | _REASON, _MODEL),
    "incident/disable/tenant": ("Disable a tenant", _TENANT | _REASON, {}),
    "incident/disable/key": ("Disable a tenant's key", _KEY | _REASON, _TENANT),
    "incident/enable/target": ("Enable a provider or model again", _PROVIDER, _MODEL),
    "incident/enable/tenant": ("Enable a tenant again", _TENANT, {}),
    "incident/enable/key": ("Enable a key again", _KEY, _TENANT),
    "incident/clear/pause": ("End a pause that a provider asked for", _PROVIDER, _MODEL),
    "incident/clear/circuit": ("Close an open circuit", _PROVIDER, _MODEL),
    "incident/top-up": (
        "Raise a budget until its period ends",
        {"budget": _text("Such as acme/month."), "amount": {"type": ["string", "number"]}} | _REASON,
        {"value": _text("The user, key name or tag value, for a budget with `each`.")},
    ),
    "incident/withdraw": ("Withdraw a top-up", {"id": _TEXT}, {}),
    "incident/purge": (
        "Purge the cached answers that match every field given, or all",
        {},
        dict.fromkeys(("tenant", "model", "prompt", "source"), _TEXT) | {"all": _FLAG},
    ),
}
_ERRORS = {
    "400": "The request is faulty.",
    "401": "There is no key, or an unknown one.",
    "403": "The key is not an operator's, or its role is too low.",
    "429": "Too many wrong keys have come from this client.",
    "503": "The ledger or the shared state is not answering.",
    "default": "Another error, such as a prompt that the policy lacks.",
}


@cache
def description() -> Json:
    paths: Json = {}
    for path, (summary, reply, query) in _READS.items():
        paths[f"/admin/{path}"] = {"get": _operation(path, summary, "viewer", reply, query)}
    for path, (summary, required, optional) in _CHANGES.items():
        is_prompt = path.startswith("prompts")
        operation = _operation(path, summary, "admin", _named("Changed" if is_prompt else "Override"), {})
        body = _object(required, optional | _REASON, additionalProperties=False)
        paths[f"/admin/{path}"] = {"post": operation | {"requestBody": {"required": not is_prompt, **_json(body)}}}
    texts = {media_type: {"schema": _TEXT} for media_type in ("text/csv", "text/plain")}
    paths["/admin/spend"]["get"]["responses"]["200"]["content"] |= texts
    return {
        "openapi": "3.1.0",
        "info": {"title": "LLM policy gateway: the operators' API", "version": __version__},
        "security": [{"operatorKey": []}],
        "paths": paths,
        "components": {"securitySchemes": {"operatorKey": {"type": "http", "scheme": "bearer"}}, "schemas": _SCHEMAS},
    }


def _operation(path: str, summary: str, role: str, reply: Json, query: Json) -> Json:
    is_diff = path.endswith("/diff")
    parameters = [{"name": name, "in": "query", "required": is_diff, "schema": kind} for name, kind in query.items()]
    if "{name}" in path:
        parameters.insert(0, {"name": "name", "in": "path", "required": True, "schema": _TEXT})
    errors = {status: {"description": about, **_json(_named("Error"))} for status, about in _ERRORS.items()}
    return {
        "operationId": "_".join(re.findall("[a-z]+", path)),
        "summary": summary,
        "description": f"Needs the role `{role}`" + (" or `admin`." if role == "viewer" else "."),
        "parameters": parameters,
        "responses": {"200": {"description": "Done.", **_json(reply)}, **errors},
    }


def _json(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


async def describe(request: Request) -> Response:
    require_operator(request, "viewer")
    return json_response(description())


ROUTES = [Route("/admin/openapi.json", describe)]
