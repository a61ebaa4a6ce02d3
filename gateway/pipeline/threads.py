import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Below this, work takes a few milliseconds at most, and a thread would cost more than it spares.
_LARGE = 256 * 1024

# Threads share the interpreter with the event loop, so a tenant's calls run one at a time in them.
tenant_thread_lock: ContextVar[asyncio.Lock | None] = ContextVar("tenant_thread_lock", default=None)


async def offload_if_large(size: int, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Does work on `size` bytes, in a thread if they are many."""
    if size <= _LARGE:
        return work(*arguments)
    async with tenant_thread_lock.get() or nullcontext():
        return await asyncio.to_thread(work, *arguments)
