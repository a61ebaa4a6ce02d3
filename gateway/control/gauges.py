"""The metrics that are read from the running gateway rather than counted from calls."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Container, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from sqlalchemy import Connection

from gateway import __version__
from gateway.config.policy import Policy, Tenant
from gateway.ledger.prompts import rollbacks
from gateway.ledger.prompts.tenants import all_rolled_back
from gateway.pipeline.runtime import Runtime
from gateway.rules.prompts.rollout import BUCKETS, Prompt
from gateway.telemetry.metrics import catalogue as metric
from gateway.telemetry.metrics.recorder import Metrics
from gateway.telemetry.metrics.series import SeriesByMetric, combine, key_of

log = logging.getLogger("gateway.telemetry")

_TICK = 0.1
_PUBLISH_EVERY = 0.5
_READ_TIMEOUT = 2.0
_AT_ONCE = 100


@asynccontextmanager
async def publishing_gauges(runtime: Runtime) -> AsyncIterator[None]:
    metrics = runtime.metrics
    await metrics.publish(worker_gauges(runtime, metrics))
    tasks = [asyncio.create_task(_time_the_loop(metrics)), asyncio.create_task(_publish(runtime, metrics))]
    try:
        yield
    finally:
        if metrics.budget_refresh:
            tasks.append(metrics.budget_refresh)
        for task in tasks:
            task.cancel()


def worker_gauges(runtime: Runtime, metrics: Metrics) -> SeriesByMetric:
    status, ledger = runtime.admission.status(), runtime.ledger.health()
    return {
        metric.WORKERS: {key_of(__version__, runtime.policy.digest): 1},
        metric.IN_FLIGHT: {"": len(runtime.calls)},
        metric.QUEUE_DEPTH: {"": status.queued_calls},
        metric.QUEUE_BYTES: {"": status.queued_bytes},
        metric.REDIS_DOWN: {} if status.redis_up is None else {"": int(not status.redis_up)},
        metric.LEDGER_BYTES: {"": ledger.undrained_bytes},
        metric.LEDGER_DROPPED: {"": ledger.dropped_lines},
        metric.LEDGER_LAG: {"": ledger.oldest_undrained_seconds},
        metric.LEDGER_DOWN: {
            "journal": int(not ledger.journal_writable),
            "database": int(not ledger.database_writable),
        },
        metric.RELOAD_FAILED: {"": int(metrics.reload_failed)},
    }


async def shared_gauges(runtime: Runtime, metrics: Metrics) -> SeriesByMetric:
    """Does without what cannot be read in time: a scrape matters most while Redis or the database is in trouble."""
    figures: SeriesByMetric = defaultdict(dict)
    readings = [
        _read_targets(runtime, metrics, figures),
        _read_rollouts(runtime, figures),
        _join_refresh(runtime, metrics),
    ]
    timed = (asyncio.wait_for(reading, _READ_TIMEOUT) for reading in readings)
    if causes := {type(error).__name__ for error in await asyncio.gather(*timed, return_exceptions=True) if error}:
        log.warning("some gauges in a scrape are missing or old", extra={"fields": {"causes": sorted(causes)}})
    await _note_budgets(runtime, figures)
    return figures


async def _read_targets(runtime: Runtime, metrics: Metrics, figures: SeriesByMetric) -> None:
    def key(provider: str, model: str | None, *more: str) -> str:
        return key_of(provider, metrics.labels.upstream_model(model, answered=False) if model else "", *more)

    snapshot = await runtime.admission.snapshot()
    for use in snapshot.limits:
        for gauge, value in ((metric.LIMIT, use.limit), (metric.LIMIT_USE, use.used / use.capacity)):
            combine(gauge, figures[gauge], key(use.provider, use.model, use.kind), value)
    for target in snapshot.targets:
        for gauge, value in ((metric.CIRCUIT_OPEN, int(target.circuit_open)), (metric.PAUSE, target.paused_for)):
            combine(gauge, figures[gauge], key(target.provider, target.model), value)


async def _join_refresh(runtime: Runtime, metrics: Metrics) -> None:
    """A refresh of thousands of budgets may ask the ledger for each, so it goes on when a scrape stops waiting."""
    if metrics.budget_refresh is None or metrics.budget_refresh.done():
        metrics.budget_refresh = asyncio.create_task(_refresh_budgets(runtime))
    await asyncio.shield(metrics.budget_refresh)


async def _refresh_budgets(runtime: Runtime) -> None:
    for tenants in _slices_of_tenants(runtime.policy):
        await runtime.admission.refresh_budget_statuses(tenants)
        await asyncio.sleep(0)


async def _note_budgets(runtime: Runtime, figures: SeriesByMetric) -> None:
    """Refreshed or not, since a series that goes missing would end its alert."""
    for tenants in _slices_of_tenants(runtime.policy):
        for budget_status in runtime.admission.cached_budget_statuses(tenants):
            key = key_of(
                budget_status.budget.tenant or "*", budget_status.id, budget_status.budget.per, runtime.policy.currency
            )
            figures[metric.BUDGET_LIMIT][key] = budget_status.limit
            figures[metric.BUDGET_SPENT][key] = budget_status.spent
            figures[metric.BUDGET_HELD][key] = budget_status.held
        await asyncio.sleep(0)


def _slices_of_tenants(policy: Policy) -> Iterator[list[Tenant | None]]:
    """Few at a time, so that neither the loop, Redis nor the ledger keeps calls waiting. None is the whole gateway."""
    tenants = [None, *policy.tenants.values()]
    return (tenants[start : start + _AT_ONCE] for start in range(0, len(tenants), _AT_ONCE))


async def _read_rollouts(runtime: Runtime, figures: SeriesByMetric) -> None:
    prompts, rollouts = runtime.policy.prompts, runtime.rollouts
    for number, (name, prompt) in enumerate(prompts.items(), 1):
        if number % _AT_ONCE == 0:
            await asyncio.sleep(0)
        _note_shares(prompt, rollouts.rolled_back.get(name, ()), figures)
    if rollouts.rolled_back or rollouts.rolled_back_by_tenant:
        undone, ended = await runtime.ledger.read(partial(_read_rollbacks, prompts), _READ_TIMEOUT)
        figures[metric.ROLLBACK] = {key_of(one.prompt, one.version, one.tenant or ""): one.at for one in undone}
        for name, versions in ended.items():
            _note_shares(prompts[name], versions.union(rollouts.rolled_back.get(name, ())), figures)


def _read_rollbacks(
    prompts: Mapping[str, Prompt], connection: Connection
) -> tuple[list[rollbacks.Rollback], dict[str, set[str]]]:
    """Those in force, and each prompt's versions that all of its callers have had rolled back one by one."""
    undone = [one for one in rollbacks.in_force(connection) if one.prompt in prompts]
    ended: dict[str, set[str]] = {}
    for (name, version), count in Counter((one.prompt, one.version) for one in undone if one.tenant).items():
        if all_rolled_back(connection, prompts[name], version, count):
            ended.setdefault(name, set()).add(version)
    return undone, ended


def _note_shares(prompt: Prompt, rolled_back: Container[str], figures: SeriesByMetric) -> None:
    shares = dict.fromkeys(prompt.versions, 0)
    for version, buckets in prompt.shares:
        shares[prompt.stable if version in rolled_back else version] += buckets
    figures[metric.SHARE] |= {key_of(prompt.name, version): buckets / BUCKETS for version, buckets in shares.items()}


async def _time_the_loop(metrics: Metrics) -> None:
    loop = asyncio.get_running_loop()
    while True:
        due = loop.time() + _TICK
        await asyncio.sleep(_TICK)
        metrics.tally.observe(metric.LOOP_LAG, "", max(0, loop.time() - due))


async def _publish(runtime: Runtime, metrics: Metrics) -> None:
    while True:
        await asyncio.sleep(_PUBLISH_EVERY)
        await metrics.publish(worker_gauges(runtime, metrics))
