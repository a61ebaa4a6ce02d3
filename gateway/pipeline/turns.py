"""Calls that arrive together go through each phase together.

A whole call runs more code than a processor's caches hold, and one phase does not, so a busy worker saves CPU if its
calls take turns. A call that is alone goes straight on.
"""

import types
from collections.abc import Generator

from gateway.pipeline.call import Call

_LARGE = 16 * 1024  # For a larger body, keeping that in the cache is worth more.


@types.coroutine
def take_turns(call: Call, *, after_network: bool = False) -> Generator[None, None, None]:
    """After a wait for the network, only stepping aside shows whether others have come too."""
    runtime = call.runtime
    if (runtime.taking_turns or (after_network and len(runtime.calls) > 1)) and call.slot.body_bytes < _LARGE:
        runtime.taking_turns += 1
        try:
            yield  # as `asyncio.sleep(0)` does
        finally:
            runtime.taking_turns -= 1
