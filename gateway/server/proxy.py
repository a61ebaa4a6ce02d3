"""The routes of model calls, which lead into the pipeline. There is one for each path in the registry of endpoints."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gateway.pipeline.call import Call
from gateway.pipeline.downstream import Downstream
from gateway.pipeline.phases.authenticate import find_key, tenant_of
from gateway.pipeline.run import run
from gateway.pipeline.stored_responses import run_stored_response_call
from gateway.server.downstream import AsgiDownstream
from gateway.server.requests import headers_of, runtime_of
from gateway.wire.endpoint import Endpoint
from gateway.wire.registry import ENDPOINTS


def proxy_routes() -> list[Route]:
    return [
        Route(path, partial(_proxy, endpoint, path), methods=methods, name=endpoint.name)
        for endpoint in ENDPOINTS.values()
        for path, methods in endpoint.routes().items()
    ]


class CallResponse(Response):
    """A response that runs a call, which reads the request's body and writes its own status, headers and body.

    Starlette's `StreamingResponse` will not do: it commits the status before any chunk, and can miss a disconnect.
    """

    def __init__(self, request_headers: dict[bytes, bytes], serve: Callable[[Downstream], Awaitable[None]]) -> None:
        super().__init__()
        self._request_headers, self._serve = request_headers, serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        downstream = AsgiDownstream(self._request_headers, receive, send)
        try:
            await self._serve(downstream)
        finally:
            downstream.stop_watching()
        await downstream.end_abandoned_response()


async def _proxy(endpoint: Endpoint, path: str, request: Request) -> Response:
    """Find the caller's key, and return the response that runs the call. `path` is the route's pattern."""
    runtime, headers = runtime_of(request), headers_of(request.scope)
    query: Mapping[str, str] = request.query_params if request.scope["query_string"] else {}
    endpoint = endpoint.for_url(request.path_params, query)
    if endpoint.key_parameter and (key_in_url := query.get(endpoint.key_parameter)):
        headers.setdefault(b"x-goog-api-key", key_in_url.encode())
    key = find_key(runtime.policy, headers, runtime.clock.wall())
    tenant = tenant_of(key)

    async def serve(downstream: Downstream) -> None:
        call = Call(runtime, downstream, endpoint, key, tenant)
        if endpoint.has_body:
            await run(call)
        else:
            await run_stored_response_call(
                call,
                method="GET" if request.method == "HEAD" else request.method,
                response_id=request.path_params["id"],
                action=path.partition("{id}")[2],
                query=request.scope["query_string"].decode("latin-1"),
            )

    return CallResponse(headers, serve)
