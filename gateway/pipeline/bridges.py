"""Fits the call's request to a route's format. A fallback is fitted only when its turn comes, which is seldom."""

from gateway.model.errors import CallError, invalid
from gateway.pipeline.call import Call, Route
from gateway.pipeline.threads import sparing_the_loop
from gateway.wire.bridge import Unsupported, bridge

MOST_REQUESTS = 256  # that one batch of embeddings may be split into


async def bridged(call: Call, routes: list[Route]) -> list[Route]:
    """The routes from the first that can honour the call. Raises CallError if none can."""
    refusals: list[CallError] = []
    for route in routes:
        if (refusal := await fit(call, route)) is None:
            return routes[len(refusals) :]
        refusals.append(refusal)
    raise refusals[0]


async def fit(call: Call, route: Route) -> CallError | None:
    """Gives the route its bridge, or says why it cannot honour the call."""
    if route.fitted_to is not call.request:
        try:
            await sparing_the_loop(call.request.body.size, _fit, call, route)
        except Unsupported as error:
            return invalid(str(error), error.field)
    return None


def _fit(call: Call, route: Route) -> None:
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
    route.fitted_to = call.request
