"""The routes that lead into the pipeline. They are plain ASGI: Starlette's responses can miss a disconnect."""

from functools import partial
from urllib.parse import parse_qsl

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gateway.model.errors import CallError
from gateway.pipeline.call import Call
from gateway.pipeline.phases.authenticate import find_key, tenant_of
from gateway.pipeline.run import run
from gateway.pipeline.runtime import Runtime
from gateway.pipeline.stored_responses import stored_response_call
from gateway.server.downstream import AsgiDownstream
from gateway.wire.endpoint import Endpoint
from gateway.wire.gemini.endpoint import gemini_endpoint
from gateway.wire.registry import ENDPOINTS
from gateway.wire.responses.endpoint import CompactEndpoint, InputTokensEndpoint, StoredResponseEndpoint

_BY_PATH = {f"/v1{api.path}": api for api in (*ENDPOINTS.values(), CompactEndpoint(), InputTokensEndpoint())}


def begin_usual_call(runtime: Runtime, scope: Scope) -> Call | None:
    """None leaves the request to the router, which also words any refusal."""
    if scope.get("method") != "POST" or (api := _BY_PATH.get(scope["path"])) is None:
        return None
    try:
        return _begin(runtime, api, AsgiDownstream(scope))
    except CallError:
        return None


def proxy_routes(runtime: Runtime) -> list[Route]:
    return [
        *(Route(path, _ModelCalls(runtime, api), methods=["POST"]) for path, api in _BY_PATH.items()),
        Route("/v1/responses/{id}", _StoredResponseCalls(runtime, ""), methods=["GET", "DELETE"]),
        Route("/v1/responses/{id}/cancel", _StoredResponseCalls(runtime, "/cancel"), methods=["POST"]),
        Route("/v1/responses/{id}/input_items", _StoredResponseCalls(runtime, "/input_items"), methods=["GET"]),
        *(
            Route(f"/{version}/models/{{resource:path}}", _GeminiCalls(runtime), methods=["POST"])
            for version in ("v1", "v1beta")
        ),
    ]


def _begin(runtime: Runtime, api: Endpoint, downstream: AsgiDownstream) -> Call:
    key = find_key(runtime.policy, downstream.headers, runtime.clock.wall())
    return Call(runtime, downstream, api, key, tenant_of(key))


class _ModelCalls:
    def __init__(self, runtime: Runtime, api: Endpoint) -> None:
        self._runtime = runtime
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await run(_begin(self._runtime, self._api, AsgiDownstream(scope)))


class _GeminiCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        api = gemini_endpoint(scope["path_params"]["resource"], query.get("alt"))
        downstream = AsgiDownstream(scope)
        if key := query.get("key"):
            downstream.headers.setdefault(b"x-goog-api-key", key.encode())
        await run(_begin(self._runtime, api, downstream))


class _StoredResponseCalls:
    def __init__(self, runtime: Runtime, action: str) -> None:
        self._runtime = runtime
        self._action = action

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        phases = partial(
            stored_response_call,
            method="GET" if scope["method"] == "HEAD" else scope["method"],
            response_id=scope["path_params"]["id"],
            action=self._action,
            query=scope["query_string"].decode("latin-1"),
        )
        await run(_begin(self._runtime, StoredResponseEndpoint(), AsgiDownstream(scope)), phases)
