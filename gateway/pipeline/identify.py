"""The first phase: read the request, and find its model."""

import asyncio

from gateway.config.faults import closest
from gateway.config.policy import Model, Policy, Tenant
from gateway.model.errors import gateway_error, invalid
from gateway.pipeline.call import Call
from gateway.pipeline.options import read_options
from gateway.rules.estimate import InputSize
from gateway.wire.api import Api
from gateway.wire.body import Body
from gateway.wire.measure import measure_input
from gateway.wire.request import Request

LARGE_BODY = 2**20  # from here on, the work is done in a thread
_MOST_NAMES_TO_COMPARE = 200


async def identify(call: Call) -> None:
    raw = await call.caller.read_body(call.policy.max_request_bytes)
    read = await asyncio.to_thread(_read, call.api, raw) if len(raw) > LARGE_BODY else _read(call.api, raw)
    adopt(call, *read)


def adopt(call: Call, request: Request, input_size: InputSize) -> None:
    record = call.record
    call.request, call.input_size = request, input_size
    record.model, record.stream = request.model, request.stream
    call.options = options = read_options(call.caller.headers, request.body.fields)
    record.user, record.tags = options.user, options.tags
    if options.prompt:
        raise invalid(f"The prompt `{options.prompt}` is not in the policy. Send none, or have it added.")
    if options.prompt_label:
        record.prompt, record.prompt_version = options.prompt_label
        call.reply.headers["x-gateway-prompt"] = "@".join(options.prompt_label)
    call.model = find_model(call.policy, call.tenant, request.model)
    call.stops = tuple(dict.fromkeys(request.stops + call.model.stop))
    call.deadline = call.started + call.total_timeout
    _cap_output(call)


def find_model(policy: Policy, tenant: Tenant, name: str) -> Model:
    if (model := policy.find_model(name)) is None:
        own = models_of(policy, tenant)
        meant = closest(name, own) if len(own) <= _MOST_NAMES_TO_COMPARE else None
        hint = f"Did you mean `{meant}`?" if meant else "GET /v1/models lists yours."
        raise gateway_error("model_not_found", f"The gateway has no model `{name}`. {hint}")
    if not tenant.may_use(model, name):
        message = f"Tenant {tenant.name} may not use the model `{name}`. GET /v1/models lists those that it may."
        raise gateway_error("forbidden", message)
    return model


def models_of(policy: Policy, tenant: Tenant) -> list[str]:
    """The names that can be listed, which a pattern cannot."""
    names = policy.models if tenant.models is None else sorted(name for name in tenant.models if "*" not in name)
    found = ((name, policy.find_model(name)) for name in names)
    return [name for name, model in found if model and any(tenant.may_reach(t.provider) for t in model.targets)]


def _read(api: Api, raw: bytes) -> tuple[Request, InputSize]:
    body = Body(raw)
    return api.read_request(body), measure_input(body)


def _cap_output(call: Call) -> None:
    call.output_cap = asked = call.request.output_cap
    if not call.api.generates:
        return
    most = call.model.max_output_tokens
    if most is not None and (asked is None or asked > most):
        call.output_cap = most
    elif asked is None and (call.api.needs_output_cap or call.options.max_cost is not None):
        call.output_cap = call.model.default_output_tokens
    if call.output_cap != asked:
        call.reply.headers["x-gateway-max-output-tokens"] = str(call.output_cap)
