"""What the routes outside the pipeline share."""

from starlette.requests import Request
from starlette.responses import Response

from gateway.config.policy import Key, Tenant
from gateway.model.errors import invalid
from gateway.pipeline.phases.authenticate import find_key, tenant_of
from gateway.pipeline.runtime import Runtime
from gateway.server.downstream import AsgiDownstream, headers_of
from gateway.wire.body import Body
from gateway.wire.json import Document, dump

MAX_SMALL_BODY = 64 * 1024


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


def key_of(request: Request) -> Key:
    runtime = runtime_of(request)
    key = find_key(runtime.policy, headers_of(request.scope), runtime.clock.wall())
    if isinstance(key.owner, Tenant):
        runtime.overrides.check_enabled(key.owner, key)
    return key


def calling_tenant(request: Request) -> Tenant:
    return tenant_of(key_of(request))


def query_number(request: Request, name: str, most: int) -> int | None:
    if not (text := request.query_params.get(name)):
        return None
    if not (text.isdecimal() and len(text) < 12 and 0 < int(text) <= most):
        raise invalid(f"`{name}` must be a whole number from 1 to {most:,}.", name)
    return int(text)


async def small_body(request: Request) -> bytes:
    """Under the same limits on time as a call's."""
    return await AsgiDownstream(request.scope).read_body(MAX_SMALL_BODY)


async def json_body(request: Request) -> Document:
    return Body(await small_body(request)).fields


def json_response(body: object, status: int = 200) -> Response:
    return Response(dump(body), status, media_type="application/json")
