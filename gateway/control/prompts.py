from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from gateway.config.reload import PolicySource
from gateway.pipeline.runtime import Runtime


@asynccontextmanager
async def prompt_control(runtime: Runtime, source: PolicySource, webhooks: Any) -> AsyncIterator[None]:
    yield
