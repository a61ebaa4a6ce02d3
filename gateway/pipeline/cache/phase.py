from collections.abc import Awaitable, Callable

from gateway.pipeline.call import Call, Route


async def through_cache(call: Call, routes: list[Route], fetch: Callable[[], Awaitable[None]]) -> None:
    await fetch()
