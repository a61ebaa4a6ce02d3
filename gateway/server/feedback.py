"""`POST /gateway/feedback`, by which a tenant rates the answer to one of its calls."""

from functools import partial
from typing import Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.ledger.prompts.observations import save_vote
from gateway.server.requests import calling_tenant, json_body, json_response, runtime_of
from gateway.server.tenant import own_record
from gateway.server.validation import RequestFields, validate


class FeedbackBody(RequestFields):
    request_id: str = Field(min_length=1, max_length=256, description="It is a reply's x-gateway-request-id.")
    rating: Literal["up", "down"]


async def give_feedback(request: Request) -> Response:
    runtime, tenant = runtime_of(request), calling_tenant(request)
    # An unknown field that is null holds nothing that would be lost, so it is allowed here.
    vote = validate(
        FeedbackBody, {name: value for name, value in (await json_body(request)).items() if value is not None}
    )
    record = await own_record(request, tenant, vote.request_id)
    await runtime.ledger.write(
        partial(save_vote, record=record, positive=vote.rating == "up", now=runtime.clock.wall())
    )
    runtime.metrics.count_feedback(record, vote.rating)
    return json_response(vote.model_dump())


ROUTES = [Route("/gateway/feedback", give_feedback, methods=["POST"])]
