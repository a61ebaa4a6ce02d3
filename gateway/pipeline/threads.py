import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Below this, work takes a few milliseconds at most, and a thread would cost more than it spares.
_LARGE = 256 * 1024


async def sparing_the_loop(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Does work on `size` bytes, in a thread if they are many."""
    return await asyncio.to_thread(work, *arguments) if size > _LARGE else work(*arguments)
