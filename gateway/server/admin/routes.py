"""The table of the operators' API. Its routes and its OpenAPI description are both made from `OPERATIONS`."""

import asyncio
from functools import cache
from typing import Any

from starlette.requests import Request
from starlette.routing import Route

from gateway.config.policy import Operator
from gateway.console.urls import root_path_of
from gateway.control.incidents.controls import IncidentControls
from gateway.server.admin import incidents, metrics, openapi, prompts, replies, spend
from gateway.server.admin.incidents import handler_for
from gateway.server.admin.operation import AdminOperation, NoFields
from gateway.wire.json import Document


@cache
def description() -> Document:
    return openapi.describe(OPERATIONS)


async def _serve_description(request: Request, operator: Operator, _: NoFields) -> Document:
    return await asyncio.to_thread(description) | {"servers": [{"url": root_path_of(request) or "/"}]}


# Each row has the method, the path and a summary, and then the request's fields, the handler and the reply.
# fmt: off
OPERATIONS: list[AdminOperation[Any]] = [
    AdminOperation("GET", "/admin/spend", "Report spend",
        spend.SpendParams, spend.report, list[replies.SpendRowJson], text_media_types=("text/csv", "text/plain")),

    AdminOperation("GET", "/admin/prompts", "List the policy's prompts",
        NoFields, prompts.list_prompts, replies.PromptsJson),
    AdminOperation("GET", "/admin/prompts/{name:path}/report", "Compare a prompt's versions",
        prompts.ReportParams, prompts.report, replies.PromptReportJson),
    AdminOperation("GET", "/admin/prompts/{name:path}/history", "List a prompt's changes",
        prompts.HistoryParams, prompts.history, replies.HistoryJson),
    AdminOperation("GET", "/admin/prompts/{name:path}/diff", "Diff two versions",
        prompts.DiffParams, prompts.diff, replies.DiffJson),
    AdminOperation("POST", "/admin/prompts/{name:path}/rollback", "Send a candidate's users to the stable version",
        prompts.RollbackBody, prompts.roll_back, replies.ChangedJson),
    AdminOperation("POST", "/admin/prompts/{name:path}/resume", "Undo one tenant's rollback, or all rollbacks",
        prompts.RollbackBody, prompts.resume, replies.ChangedJson),
    AdminOperation("GET", "/admin/prompts/{name}", "Compare versions, by the short address",
        prompts.ReportParams, prompts.report, replies.PromptReportJson),

    AdminOperation("GET", "/admin/incident", "List the overrides in force",
        NoFields, incidents.list_overrides, replies.OverridesJson),
    AdminOperation("POST", "/admin/incident/disable/target", "Disable a provider or one of its models",
        incidents.DisableTargetBody, handler_for(IncidentControls.disable_target), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/disable/tenant", "Disable a tenant",
        incidents.DisableTenantBody, handler_for(IncidentControls.disable_tenant), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/disable/key", "Disable a tenant's key",
        incidents.DisableKeyBody, handler_for(IncidentControls.disable_key), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/enable/target", "Enable a provider or model again",
        incidents.TargetBody, handler_for(IncidentControls.enable_target), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/enable/tenant", "Enable a tenant again",
        incidents.TenantBody, handler_for(IncidentControls.enable_tenant), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/enable/key", "Enable a key again",
        incidents.KeyBody, handler_for(IncidentControls.enable_key), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/clear/pause", "End a pause that a provider asked for",
        incidents.TargetBody, handler_for(IncidentControls.clear, "pause"), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/clear/circuit", "Close an open circuit breaker",
        incidents.TargetBody, handler_for(IncidentControls.clear, "circuit"), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/top-up", "Raise a budget until its period ends",
        incidents.TopUpBody, handler_for(IncidentControls.top_up), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/withdraw", "Withdraw a top-up",
        incidents.WithdrawBody, handler_for(IncidentControls.withdraw_top_up), replies.OverrideJson),
    AdminOperation("POST", "/admin/incident/purge", "Purge the cached answers that match every field given, or all",
        incidents.PurgeBody, incidents.purge, replies.OverrideJson),

    AdminOperation("GET", "/admin/audit", "Read the audit trail, newest first",
        incidents.AuditParams, incidents.audit_trail, replies.AuditTrailJson),
    AdminOperation("GET", "/admin/openapi.json", "Get this description",
        NoFields, _serve_description, dict[str, Any]),
]
# fmt: on

ADMIN_ROUTES = [
    Route("/metrics", metrics.scrape),
    *(Route(operation.path, operation.serve, methods=[operation.method]) for operation in OPERATIONS),
]
