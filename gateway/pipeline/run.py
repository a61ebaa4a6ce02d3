"""The path of a call."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from gateway.ledger.errors import cannot_record_error
from gateway.model.errors import CallError, gateway_error, without_frames
from gateway.pipeline.attempt.retry_loop import run_attempts
from gateway.pipeline.budgets import apply_downgrade, find_spender
from gateway.pipeline.call import Call, Route
from gateway.pipeline.downstream import ClientDisconnected
from gateway.pipeline.downstream_watch import DownstreamWatch
from gateway.pipeline.models import choose_model
from gateway.pipeline.phases.cache.phase import through_cache
from gateway.pipeline.phases.estimate import estimate_input
from gateway.pipeline.phases.guardrails import allowed_routes, check_guardrails
from gateway.pipeline.phases.parse import parse
from gateway.pipeline.phases.prompt import apply_prompt
from gateway.pipeline.phases.route import find_routes, permitted_targets, serves_endpoint, translatable_routes
from gateway.pipeline.phases.settle import settle
from gateway.pipeline.provider_state.affinity import routes_holding_state
from gateway.pipeline.turns import take_turns
from gateway.telemetry.logs import bind_request_id

log = logging.getLogger("gateway.pipeline")

_COUNTING = ("count_tokens", "input_tokens", "gemini_count_tokens")

Phases = Callable[[Call], Awaitable[None]]


async def model_call(call: Call) -> None:
    await call.slot.in_turn(partial(_read_request, call, await call.slot.read_body(call.downstream)))
    check_guardrails(call)
    find_spender(call)
    choose_model(call)
    if call.endpoint.name in _COUNTING and not serves_endpoint(permitted_targets(call)[0], call):
        call.reply.last_bytes = call.endpoint.estimated_count(call.input_size.likely)
        return
    routes = await apply_downgrade(call, allowed_routes(call, find_routes(call)))
    await serve(call, await routes_holding_state(call, routes))


async def _read_request(call: Call, raw: bytes) -> None:
    await parse(call, raw)
    await take_turns(call, after_network=True)
    await apply_prompt(call)
    await estimate_input(call)


async def serve(call: Call, routes: list[Route]) -> None:
    async def fetch() -> None:
        # Only now: a hit needs no translation, and the cache may have left inputs out of the request.
        await run_attempts(call, await translatable_routes(call, routes))

    with DownstreamWatch(call):
        await through_cache(call, routes, fetch)


async def run(call: Call, phases: Phases = model_call) -> None:
    """The call is on the books before its last bytes go out."""
    bind_request_id(call.record.request_id)
    try:
        ending = await _ending_of(call, phases)
    except asyncio.CancelledError:
        settle(call, ClientDisconnected())
        raise
    settle(call, ending)
    await take_turns(call)
    if ending is None:
        await call.reply.finish(stream=call.record.stream)
    elif isinstance(ending, CallError):
        await call.reply.fail(ending, reached_provider=bool(call.record.attempts))


def _let_in(call: Call) -> None:
    """Decided before the body is read."""
    runtime = call.runtime
    if runtime.draining or not runtime.ready:
        call.reply.headers["connection"] = "close"
    if runtime.draining:
        raise gateway_error("draining", "This replica is shutting down. Send the call again.", retry_after=0.1)
    runtime.overrides.check_enabled(call.tenant, call.key)
    if not runtime.ledger.can_record:
        raise cannot_record_error()
    call.slot.take()
    runtime.calls.add(call)


async def _ending_of(call: Call, phases: Phases) -> CallError | ClientDisconnected | None:
    try:
        _let_in(call)
        await phases(call)
    except (CallError, ClientDisconnected) as ending:
        return without_frames(ending)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if call.interruption is None or not task or task.uncancel():
            raise
        return call.interruption
    except Exception:
        request_id = call.record.request_id
        log.exception("call failed inside the gateway", extra={"fields": {"request_id": request_id}})
        return gateway_error("internal_error", f"The gateway failed. Give its operator the request id {request_id}.")
    return None
