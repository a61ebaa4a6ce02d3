"""The incident controls inside a running worker, for the operators' API and the console."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.control.incidents.controls import IncidentControls
from gateway.control.incidents.names import policy_names
from gateway.ledger.overrides import Override
from gateway.model.errors import gateway_error
from gateway.pipeline.runtime import Runtime
from gateway.state.cache.backend import CacheUnavailable


def worker_controls(runtime: Runtime, actor: str) -> IncidentControls:
    """Return the controls for reading. To change something, use `applying_changes`."""

    async def purge_now(override: Override) -> int:
        # Marked as done, so that this worker does not purge again when it reads the override from the ledger.
        runtime.overrides.carried_out[override.id] = override.expires_at or override.at
        try:
            return await runtime.cache.purge(**override.terms)
        except CacheUnavailable as error:
            raise gateway_error("state_unavailable", str(error)) from None

    return IncidentControls(runtime.ledger, policy_names(runtime.policy), actor, runtime.clock.wall(), purge_now)


@asynccontextmanager
async def applying_changes(runtime: Runtime, actor: str) -> AsyncIterator[IncidentControls]:
    """Yield the controls, and apply their changes to this worker as soon as the block ends."""
    yield worker_controls(runtime, actor)
    if runtime.overrides.refresh:
        await runtime.overrides.refresh()
