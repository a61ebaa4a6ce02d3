from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.console import console_routes
from gateway.ledger.errors import LedgerError, cannot_record_error
from gateway.model.errors import CallError, gateway_error
from gateway.pipeline.downstream import ClientDisconnected
from gateway.pipeline.runtime import Runtime
from gateway.server import feedback, tenant
from gateway.server.admin.routes import ADMIN_ROUTES
from gateway.server.errors import on_error
from gateway.server.proxy import proxy_routes
from gateway.server.requests import json_response, runtime_of


def create_app(runtime: Runtime) -> Starlette:
    app = Starlette(
        routes=[
            *proxy_routes(),
            *tenant.ROUTES,
            *feedback.ROUTES,
            *ADMIN_ROUTES,
            *console_routes(),
            Route("/healthz", _alive),
            Route("/readyz", _ready),
        ],
        exception_handlers=dict.fromkeys(
            (CallError, ClientDisconnected, LedgerError, HTTPException, Exception), on_error
        ),
    )
    # A redirect would be built from the Host header, and SDKs would follow it with the key.
    app.router.redirect_slashes = False
    app.state.runtime = runtime
    return app


async def _alive(request: Request) -> Response:
    return json_response({"status": "ok"})


async def _ready(request: Request) -> Response:
    """Fail while this replica refuses every call, so that another takes over.

    Redis and the database are left out: their outage hits every replica alike, and calls go on through it.
    """
    runtime = runtime_of(request)
    if runtime.draining or not runtime.ready:
        raise gateway_error("draining", "This replica is shutting down. Use another.")
    if not runtime.ledger.can_record:
        raise cannot_record_error()
    runtime.overrides.check_known()
    return json_response({"status": "ready"})
