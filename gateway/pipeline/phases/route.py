"""The route phase: chooses the call's model, and the targets that may serve it."""

from gateway.pipeline.budgets import apply_downgrade, find_spender
from gateway.pipeline.call import Call, Route
from gateway.pipeline.models import choose_model
from gateway.pipeline.phases.guardrails import allowed_routes
from gateway.pipeline.provider_state.affinity import routes_holding_state
from gateway.pipeline.targets import find_routes, permitted_targets, serves_endpoint


async def route(call: Call) -> list[Route]:
    """Return the routes to try, in order.

    The list is empty if the gateway has answered by itself, as it does for a token count that the provider lacks.
    """
    find_spender(call)
    choose_model(call)
    if call.endpoint.counts_tokens and not serves_endpoint(permitted_targets(call)[0], call):
        call.reply.last_bytes = call.endpoint.estimated_count(call.input_size.likely)
        return []
    routes = await apply_downgrade(call, allowed_routes(call, await find_routes(call)))
    return await routes_holding_state(call, routes)
