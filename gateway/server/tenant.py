"""What a tenant can ask about itself."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.model.errors import gateway_error
from gateway.pipeline.models import find_model, models_of
from gateway.server.errors import is_anthropic
from gateway.server.requests import calling_tenant, json_response, runtime_of
from gateway.wire.documents import Document


async def list_models(request: Request) -> Response:
    names = models_of(runtime_of(request).policy, calling_tenant(request))
    models = [_describe(request, name) for name in names]
    if is_anthropic(request):
        ends = {"first_id": names[0] if names else None, "last_id": names[-1] if names else None}
        return json_response({"data": models, "has_more": False, **ends})
    return json_response({"object": "list", "data": models})


async def get_model(request: Request) -> Response:
    name = request.path_params["name"][:256]
    find_model(runtime_of(request).policy, calling_tenant(request), name)
    return json_response(_describe(request, name))


async def get_record(request: Request) -> Response:
    record = await runtime_of(request).ledger.find(request.path_params["id"], calling_tenant(request).name)
    if record is None:
        raise gateway_error(
            "not_found", "No call of yours has this id. A call's record can take 2 s to appear after it has ended."
        )
    return Response(record, media_type="application/json")


def _describe(request: Request, name: str) -> Document:
    if is_anthropic(request):
        return {"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "gateway"}


ROUTES = [
    Route("/v1/models", list_models),
    Route("/v1/models/{name:path}", get_model),
    Route("/gateway/requests/{id}", get_record),
]
