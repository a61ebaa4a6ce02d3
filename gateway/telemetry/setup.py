"""Starts and stops a worker's metrics and its completion hooks."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from gateway.config.faults import PolicyError
from gateway.config.policy import Policy
from gateway.telemetry.hooks import CompletionHook
from gateway.telemetry.metrics.multiprocess import metrics_folder, new_run_id
from gateway.telemetry.metrics.recorder import Metrics

_LAST_EXPORT_TIMEOUT = 4.0


@asynccontextmanager
async def open_metrics(policy: Policy, data_dir: Path, run_id: str | None) -> AsyncIterator[Metrics]:
    """Open this worker's metrics. `run_id` names this start of the replica, or is None if it has only one worker."""
    folder = metrics_folder(data_dir, run_id) if run_id else None
    metrics = await asyncio.to_thread(Metrics, policy, run_id or new_run_id(), folder)
    del policy  # This frame lives as long as the worker, and would keep the first policy's secrets in memory.
    try:
        yield metrics
    finally:
        await metrics.close()


@asynccontextmanager
async def open_completion_hooks(
    policy: Policy, call_log: CompletionHook, metrics: Metrics
) -> AsyncIterator[list[CompletionHook]]:
    """Start the hooks that the policy asks for, and yield all hooks in the order that they run. Raises PolicyError."""
    settings = policy.tracing
    del policy  # as in `open_metrics`
    if not settings:
        yield [call_log, metrics]
        return
    try:
        from gateway.telemetry.tracing import Tracer
    except ImportError:
        raise PolicyError(
            "`tracing` needs OpenTelemetry. Run `pip install 'llm-policy-gateway[tracing]'`, or remove `tracing`."
        ) from None
    tracer = Tracer(settings)
    try:
        yield [call_log, metrics, tracer]
    finally:
        # The SDK would wait half a minute for a collector that is down, so it closes in a thread that can be abandoned.
        closing = threading.Thread(target=tracer.close, name="last-spans", daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, _LAST_EXPORT_TIMEOUT)
