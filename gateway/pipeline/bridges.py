"""Fits the call's request to each route's format, and leaves out the routes that cannot honour it."""

import asyncio

from gateway.model.errors import invalid
from gateway.pipeline.call import Call, Route
from gateway.pipeline.identify import LARGE_BODY
from gateway.pipeline.models import use_default_cap
from gateway.wire.bridge import Unsupported, bridge

MOST_REQUESTS = 256  # that one batch of embeddings may be split into


async def bridged(call: Call, routes: list[Route]) -> list[Route]:
    """Raises CallError if none is left."""
    large = call.request.body.size > LARGE_BODY
    able = await asyncio.to_thread(_able, call, routes) if large else _able(call, routes)
    # Where only some demand a cap, the others must not be sent one, so each attempt decides.
    if call.output_cap is None and able[0].bridge.needs_output_cap and all(r.bridge.needs_output_cap for r in able):
        use_default_cap(call)
    return able


def _able(call: Call, routes: list[Route]) -> list[Route]:
    able, refusal = [], None
    for route in routes:
        try:
            route.bridge = bridge(
                call.api,
                call.request,
                route.format,
                route.target.provider.name,
                model=route.model,
                request_id=call.record.request_id,
                created=call.record.started_at,
                owns_unmarked=route.owns_unmarked,
                most_requests=MOST_REQUESTS,
            )
        except Unsupported as error:
            refusal = refusal or invalid(str(error), error.field)
        else:
            able.append(route)
    if refusal and not able:
        raise refusal
    return able
