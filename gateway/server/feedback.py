"""`POST /gateway/feedback`"""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.ledger.prompts.observations import save_vote
from gateway.model.errors import invalid
from gateway.server.requests import calling_tenant, json_body, json_response, runtime_of
from gateway.server.tenant import own_record

_EXAMPLE = '{"request_id": "req_…", "rating": "up"}'


async def give_feedback(request: Request) -> Response:
    runtime, tenant = runtime_of(request), calling_tenant(request)
    body = await json_body(request)
    request_id, rating = body.get("request_id"), body.get("rating")
    if type(request_id) is not str or not 0 < len(request_id) <= 256:
        raise invalid(f"`request_id` must be a reply's x-gateway-request-id, as in {_EXAMPLE}.", "request_id")
    if rating not in ("up", "down"):
        raise invalid(f'`rating` must be "up" or "down", as in {_EXAMPLE}.', "rating")
    if unknown := [name for name in body if name not in ("request_id", "rating") and body[name] is not None]:
        raise invalid(f"`{unknown[0][:64]}` would not be stored. Send only {_EXAMPLE}.")
    record = await own_record(request, tenant, request_id)
    await runtime.ledger.write(partial(save_vote, record=record, positive=rating == "up", now=runtime.clock.wall()))
    runtime.metrics.count_feedback(record, rating)
    return json_response({"request_id": request_id, "rating": rating})


ROUTES = [Route("/gateway/feedback", give_feedback, methods=["POST"])]
