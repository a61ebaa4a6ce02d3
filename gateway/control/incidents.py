from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.pipeline.runtime import Runtime


@asynccontextmanager
async def incident_control(runtime: Runtime) -> AsyncIterator[None]:
    yield
