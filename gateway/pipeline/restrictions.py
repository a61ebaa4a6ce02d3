"""Holds a request's own fields to what the policy allows its tenant."""

from gateway.model.errors import gateway_error
from gateway.pipeline.call import Call
from gateway.wire.held_context import held_context
from gateway.wire.server_tools import server_tool

_FINDERS = {"server_tools": server_tool, "provider_context": held_context}


def check_restrictions(call: Call) -> None:
    if not call.api.billed:
        return
    for feature in sorted(call.tenant.deny):
        if field := _FINDERS[feature](call.request.body.fields):
            raise gateway_error("forbidden", f"Tenant {call.tenant.name} is denied {feature}. Remove `{field}`.")
