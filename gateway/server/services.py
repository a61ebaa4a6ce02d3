"""Starts what a worker's calls share, keeps it in step with the policy, and closes it in order."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from gateway.config.faults import PolicyError
from gateway.config.policy import Policy
from gateway.config.reload import PolicySource
from gateway.control.budgets import alerts_to, spent_in
from gateway.control.gauges import keep_gauges
from gateway.control.incidents import incident_control
from gateway.control.prompts import prompt_control
from gateway.control.webhooks import Webhooks
from gateway.ledger.ledger import Ledger
from gateway.model.clock import Clock
from gateway.pipeline.runtime import Runtime
from gateway.server.fixed_settings import fixed_in, refuse_changes
from gateway.server.heap import keep_trimming
from gateway.state.cache.store import Cache
from gateway.state.traffic import Traffic
from gateway.telemetry.logs import Log
from gateway.telemetry.setup import open_observers
from gateway.upstream.http.dial import load_authorities
from gateway.upstream.http.pool import Pool
from gateway.upstream.upstreams import Upstreams

log = logging.getLogger("gateway.server")


@asynccontextmanager
async def open_runtime(
    source: PolicySource, data_dir: Path, call_log: Log, workers: int, run: str | None = None
) -> AsyncIterator[Runtime]:
    """Raises LedgerError and PolicyError."""
    policy, clock = source.current, Clock()
    async with AsyncExitStack() as stack:
        ledger = Ledger(
            data_dir, policy.currency, url=policy.ledger, timezone=policy.timezone, retention=policy.retention
        )
        await asyncio.gather(ledger.open(), load_authorities())
        stack.push_async_callback(ledger.close)
        pool = Pool()
        upstreams, webhooks = Upstreams(pool), Webhooks(pool, clock)
        stack.callback(pool.close)
        stack.push_async_callback(webhooks.close)
        traffic = Traffic(policy, clock, workers, spent_in(ledger), alerts_to(webhooks, source), data_dir)
        await traffic.open()
        stack.push_async_callback(traffic.close)
        cache = Cache(policy, clock)
        await cache.open()
        stack.push_async_callback(cache.close)

        runtime = Runtime(policy, upstreams, traffic, cache, ledger, call_log, clock)
        runtime.observers = await stack.enter_async_context(open_observers(policy, data_dir, run))
        await stack.enter_async_context(keep_gauges(runtime))
        _log_warnings(policy)
        source.checks.append(lambda old, new: refuse_changes(fixed_in(old), new))
        await stack.enter_async_context(prompt_control(runtime, source, webhooks, data_dir))
        await stack.enter_async_context(incident_control(runtime, data_dir))
        stack.callback(asyncio.create_task(source.watch(partial(_on_reload, runtime))).cancel)
        stack.callback(asyncio.create_task(keep_trimming()).cancel)
        yield runtime


def _on_reload(runtime: Runtime, result: Policy | PolicyError) -> None:
    runtime.observers.reloaded(None if isinstance(result, PolicyError) else result)
    if isinstance(result, PolicyError):
        faults = [str(fault) for fault in result.faults]
        log.error("policy reload failed; the last good policy stays", extra={"fields": {"faults": faults}})
        return
    runtime.policy = result
    runtime.traffic.apply(result)
    runtime.cache.apply(result)
    runtime.ledger.reconfigure(timezone=result.timezone, retention=result.retention)
    log.info("policy reloaded", extra={"fields": {"policy_hash": result.digest}})
    _log_warnings(result)


def _log_warnings(policy: Policy) -> None:
    for warning in policy.warnings:
        log.warning("policy warning", extra={"fields": {"warning": warning}})
