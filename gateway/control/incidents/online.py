"""The desk inside a running worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.control.incidents.controls import IncidentControls
from gateway.control.incidents.names import policy_names
from gateway.ledger.overrides import Override
from gateway.model.errors import gateway_error
from gateway.pipeline.runtime import Runtime
from gateway.state.cache.backend import CacheUnavailable


def worker_controls(runtime: Runtime, actor: str) -> IncidentControls:
    async def purge_now(order: Override) -> int:
        runtime.overrides.carried_out[order.id] = order.expires_at or order.at
        try:
            return await runtime.cache.purge(**order.terms)
        except CacheUnavailable as error:
            raise gateway_error("state_unavailable", str(error)) from None

    return IncidentControls(runtime.ledger, policy_names(runtime.policy), actor, runtime.clock.wall(), purge_now)


@asynccontextmanager
async def applying_changes(runtime: Runtime, actor: str) -> AsyncIterator[IncidentControls]:
    """What is changed in the block holds on this worker as soon as the block ends."""
    yield worker_controls(runtime, actor)
    if runtime.overrides.refresh:
        await runtime.overrides.refresh()
