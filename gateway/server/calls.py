"""The routes that lead into the pipeline. They are plain ASGI: Starlette's responses can miss a disconnect."""

from functools import partial
from urllib.parse import parse_qsl

from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from gateway.model.errors import CallError
from gateway.pipeline.call import Call
from gateway.pipeline.keys import find_key, tenant_of
from gateway.pipeline.run import run
from gateway.pipeline.runtime import Runtime
from gateway.pipeline.stored import stored_response_call
from gateway.server.caller import HttpCaller
from gateway.wire.api import Api
from gateway.wire.apis import APIS
from gateway.wire.gemini.api import gemini_api
from gateway.wire.responses.stored import Compact, InputTokens, StoredResponse

_BY_PATH = {f"/v1{api.path}": api for api in (*APIS.values(), Compact(), InputTokens())}


def begin_usual_call(runtime: Runtime, scope: Scope) -> Call | None:
    """None leaves the request to the router, which also words any refusal."""
    if scope.get("method") != "POST" or (api := _BY_PATH.get(scope["path"])) is None:
        return None
    try:
        return _begin(runtime, api, HttpCaller(scope))
    except CallError:
        return None


def call_routes(runtime: Runtime) -> list[Route]:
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


def _begin(runtime: Runtime, api: Api, caller: HttpCaller) -> Call:
    key = find_key(runtime.policy, caller.headers, runtime.clock.wall())
    return Call(runtime, caller, api, key, tenant_of(key))


class _ModelCalls:
    def __init__(self, runtime: Runtime, api: Api) -> None:
        self._runtime = runtime
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await run(_begin(self._runtime, self._api, HttpCaller(scope)))


class _GeminiCalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        api = gemini_api(scope["path_params"]["resource"], query.get("alt"))
        caller = HttpCaller(scope)
        if key := query.get("key"):
            caller.headers.setdefault(b"x-goog-api-key", key.encode())
        await run(_begin(self._runtime, api, caller))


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
        await run(_begin(self._runtime, StoredResponse(), HttpCaller(scope)), phases)
