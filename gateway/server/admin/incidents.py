"""The operators' API for incident controls and the audit trail."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool
from starlette.requests import Request

from gateway.config.policy import Operator
from gateway.control.incidents.controls import MAX_TEXT
from gateway.control.incidents.online import applying_changes, worker_controls
from gateway.ledger.audit import MAX_ENTRIES
from gateway.ledger.overrides import Override
from gateway.server.admin.operation import NoFields
from gateway.server.requests import runtime_of
from gateway.server.validation import EmptyAsNone, InputModel
from gateway.wire.json import Document

Reason = Annotated[str, Field(max_length=MAX_TEXT, description="It goes into the audit trail.")]
BeforeEntry = Annotated[
    Annotated[int, Field(ge=1, le=2**31 - 1)] | None,
    EmptyAsNone,
    Field(description="It is the id of the last entry of the page before."),
]


class AuditParams(InputModel):
    subject: str | None = Field(None, description="An example is tenant:acme.")
    before: BeforeEntry = None
    limit: Annotated[Annotated[int, Field(ge=1, le=MAX_ENTRIES)] | None, EmptyAsNone] = Field(
        None, description="The default is 100."
    )


class TargetBody(InputModel):
    provider: str
    model: str | None = Field(None, description="Name it as the provider does, or leave it out for all of its models.")
    reason: Reason = ""


class TenantBody(InputModel):
    tenant: str
    reason: Reason = ""


class KeyBody(InputModel):
    key: str = Field(description="It is the key's name, its hash or the start of that, or the key itself.")
    tenant: str | None = None
    reason: Reason = ""


class DisableTargetBody(TargetBody):
    reason: Reason


class DisableTenantBody(TenantBody):
    reason: Reason


class DisableKeyBody(KeyBody):
    reason: Reason


def _number_as_text(value: object) -> object:
    return repr(value) if isinstance(value, int | float) else value


class TopUpBody(InputModel):
    budget: str = Field(description="An example is acme/month.")
    amount: Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | float)]
    value: str | None = Field(None, description="It is the user, key name or tag value, for a budget with `each`.")
    reason: Reason


class WithdrawBody(InputModel):
    id: str
    reason: Reason = ""


class PurgeBody(InputModel):
    tenant: str | None = None
    model: str | None = None
    prompt: str | None = None
    source: str | None = None
    everything: StrictBool = Field(False, alias="all")
    reason: Reason = ""


async def list_overrides(request: Request, operator: Operator, _: NoFields) -> Document:
    overrides = await worker_controls(runtime_of(request), operator.name).in_force()
    return {"overrides": [override.to_json() for override in overrides]}


async def audit_trail(request: Request, operator: Operator, params: AuditParams) -> Document:
    controls = worker_controls(runtime_of(request), operator.name)
    entries = await controls.audit_trail(params.subject, params.before, params.limit or 100)
    return {"entries": [entry.to_json() for entry in entries]}


async def purge(request: Request, operator: Operator, body: PurgeBody) -> Document:
    async with applying_changes(runtime_of(request), operator.name) as controls:
        override, removed = await controls.purge(**body.model_dump())
    return {**override.to_json(), "removed": removed}


def handler_for(
    control: Callable[..., Awaitable[Override]], *arguments: str
) -> Callable[[Request, Operator, InputModel], Awaitable[Document]]:
    """Return a handler that calls this method of `IncidentControls` with `arguments`, and the body's fields by name."""

    async def handle(request: Request, operator: Operator, body: InputModel) -> Document:
        async with applying_changes(runtime_of(request), operator.name) as controls:
            override = await control(controls, *arguments, **body.model_dump())
        return override.to_json()

    return handle
