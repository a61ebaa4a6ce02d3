"""Starts and stops a worker's metrics and traces."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.config.faults import PolicyError
from gateway.config.policy import Policy
from gateway.telemetry.metrics.multiprocess import metrics_folder, new_run_id
from gateway.telemetry.metrics.recorder import Metrics
from gateway.telemetry.observers import Observers

if TYPE_CHECKING:
    from gateway.telemetry.tracing import Tracer

_LAST_EXPORT = 4.0


@contextlib.asynccontextmanager
async def open_observers(policy: Policy, data_dir: Path, run: str | None) -> AsyncIterator[Observers]:
    """`run` is the supervisor's, for one of several workers. Raises PolicyError."""
    tracer = _start_tracer(policy)
    metrics = await asyncio.to_thread(
        Metrics, policy, run or new_run_id(), metrics_folder(data_dir, run) if run else None
    )
    del policy  # This frame lives as long as the worker, and would keep the first policy's secrets.
    try:
        yield Observers(metrics, tracer)
    finally:
        await metrics.close()
        if tracer:
            # The SDK would wait half a minute for a collector that is down.
            closing = threading.Thread(target=tracer.close, name="last-spans", daemon=True)
            closing.start()
            await asyncio.to_thread(closing.join, _LAST_EXPORT)


def _start_tracer(policy: Policy) -> "Tracer | None":
    if policy.tracing is None:
        return None
    try:
        from gateway.telemetry.tracing import Tracer
    except ImportError:
        raise PolicyError(
            "`tracing` needs OpenTelemetry. Run `pip install 'llm-policy-gateway[tracing]'`, or remove `tracing`."
        ) from None
    return Tracer(policy.tracing, policy)
