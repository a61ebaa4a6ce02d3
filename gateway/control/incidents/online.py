"""The desk inside a running worker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.control.incidents.desk import Desk
from gateway.control.incidents.roster import roster_of
from gateway.ledger.overrides import Override
from gateway.model.errors import gateway_error
from gateway.pipeline.runtime import Runtime
from gateway.state.cache.backend import CacheUnavailable


def desk_of(runtime: Runtime, actor: str) -> Desk:
    async def purge_now(order: Override) -> int:
        runtime.overrides.carried_out[order.id] = order.expires_at or order.at
        try:
            return await runtime.cache.purge(**order.terms)
        except CacheUnavailable as error:
            raise gateway_error("state_unavailable", str(error)) from None

    return Desk(runtime.ledger, roster_of(runtime.policy), actor, runtime.clock.wall(), purge_now)


@asynccontextmanager
async def changing(runtime: Runtime, actor: str) -> AsyncIterator[Desk]:
    """What is changed in the block holds on this worker as soon as the block ends."""
    yield desk_of(runtime, actor)
    if runtime.overrides.refresh:
        await runtime.overrides.refresh()
