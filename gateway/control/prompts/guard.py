"""Takes the looks at each guarded candidate that are due, and rolls back what is worse, for one tenant or for all."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection

from gateway.ledger.audit import iso_time
from gateway.ledger.ledger import Ledger
from gateway.ledger.prompts import looks, observations, rollbacks, stages
from gateway.ledger.prompts.looks import GuardedVersion, TenantSchedule
from gateway.model.clock import Clock
from gateway.model.money import format_money
from gateway.model.version import VersionKey
from gateway.rules.prompts.guard import (
    GuardSchedule,
    Regression,
    is_widespread,
    judge,
    judge_pooled,
    refusals_that_count,
)
from gateway.rules.prompts.rollout import Prompt
from gateway.rules.prompts.verdict import explain, some_names

LOOK_TIMEOUT = 20.0

# What one turn does for a candidate is bounded. With more tenants or more due looks, the next turn goes on from there.
TENANTS_PER_TURN = 250
CHECKS_PER_TURN = 20
CALLS_PER_TURN = 40_000
# Asking whether a pooled look is due takes a few index look-ups for each tenant, so it is asked less often with many.
_POOLED_PAUSE_PER_TENANT = 0.003


@dataclass(slots=True)
class _GuardProgress:
    """Where this worker is in its round of a candidate's tenants."""

    after: str = ""
    pooled_check_at: float = 0


class RolloutGuard:
    """One worker's part in guarding rollouts. All workers share the schedules in the ledger."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._progress: dict[VersionKey, _GuardProgress] = {}

    async def run_once(self, prompts: list[Prompt]) -> None:
        """Takes one turn at each candidate. Raises Unavailable."""
        guarded = [prompt for prompt in prompts if prompt.guard and prompt.candidates]
        found = await self._ledger.read(partial(_candidates, guarded)) if guarded else {}
        self._progress = {key: self._progress.get(key) or _GuardProgress() for key in found}
        for key, candidate in found.items():
            await self._look_at_tenants(candidate, self._progress[key])
            await self._look_at_pool(candidate, self._progress[key])

    async def _look_at_tenants(self, candidate: GuardedVersion, progress: _GuardProgress) -> None:
        now = self._clock.wall()
        schedules, last = await self._ledger.read(
            lambda db: looks.next_tenants(db, candidate, progress.after, TENANTS_PER_TURN, now)
        )
        calls = 0
        for checks, schedule in enumerate(schedules):
            if checks >= CHECKS_PER_TURN or calls >= CALLS_PER_TURN:
                return
            # Moved first, so that a look which fails does not keep the other tenants from theirs.
            progress.after = schedule.tenant
            calls += await self._look_at_tenant(candidate, schedule)
        progress.after = last

    async def _look_at_tenant(self, candidate: GuardedVersion, schedule: TenantSchedule) -> int:
        """Takes the tenant's look if it is due, and returns how many calls that read."""
        ledger, now = self._ledger, self._clock.wall()
        look = await ledger.read(lambda db: looks.tenant_look(db, candidate, schedule))
        if not await ledger.write(lambda db: looks.claim_tenant_look(db, candidate, schedule, look, now)):
            return 0

        def take(db: Connection) -> tuple[Regression | None, int, int]:
            calls = observations.evidence(db, candidate.prompt, candidate.version, schedule.tenant, schedule.since)
            return _judge(judge, candidate, calls, look), calls.start, len(calls.candidate) + len(calls.stable)

        finding, start, calls = await ledger.read_report(take, LOOK_TIMEOUT)
        if finding:
            await ledger.write(partial(_roll_back, candidate, schedule, finding, start, self._clock.wall()))
        return calls

    async def _look_at_pool(self, candidate: GuardedVersion, progress: _GuardProgress) -> None:
        ledger, now = self._ledger, self._clock.wall()
        if self._clock.now() < progress.pooled_check_at:
            return
        look, active = await ledger.read_report(lambda db: looks.pooled_look(db, candidate, now), LOOK_TIMEOUT)
        progress.pooled_check_at = self._clock.now() + active * _POOLED_PAUSE_PER_TENANT
        if not look.is_due or not await ledger.write(lambda db: looks.claim_pooled_look(db, candidate, look, now)):
            return

        def take(db: Connection) -> tuple[Regression | None, int]:
            since = candidate.stage.judged_since
            calls = observations.pooled_evidence(db, candidate.prompt, candidate.version, since, active)
            return _judge(judge_pooled, candidate, calls, look), calls.start

        finding, start = await ledger.read_report(take, LOOK_TIMEOUT)
        if finding:
            await ledger.write(partial(_roll_back, candidate, None, finding, start, self._clock.wall()))


def _candidates(prompts: list[Prompt], connection: Connection) -> dict[VersionKey, GuardedVersion]:
    undone = {(one.prompt, one.version) for one in rollbacks.in_force(connection) if one.tenant is None}
    return {
        (prompt.name, version): GuardedVersion(prompt, version, stage)
        for prompt in prompts
        # A worker whose policy is behind must not judge by the wrong shares.
        if (stage := stages.find(connection, prompt.name)) and stage.shares == stages.shares_of(prompt)
        for version in prompt.candidates
        if (prompt.name, version) not in undone
    }


def _judge(
    test: Callable[..., Regression | None],
    candidate: GuardedVersion,
    evidence: observations.GuardSample,
    look: GuardSchedule,
) -> Regression | None:
    prompt = candidate.prompt
    codes = refusals_that_count(prompt.versions[candidate.version].content, prompt.versions[prompt.stable].content)
    ours, theirs = (
        [call for call in calls if call.outcome != "refused" or call.error_code in codes]
        for calls in (evidence.candidate, evidence.stable)
    )
    return test(ours, theirs, prompt.guard, look, len(prompt.candidates))


def _roll_back(
    candidate: GuardedVersion,
    schedule: TenantSchedule | None,
    finding: Regression,
    start: int,
    now: float,
    connection: Connection,
) -> None:
    """Rolls the candidate back for the schedule's tenant, or for everyone after a pooled look."""
    if not looks.is_current(connection, candidate, schedule):
        return  # Someone changed the rollout during the look.
    prompt, version, tenant = candidate.prompt, candidate.version, schedule.tenant if schedule else None
    evidence = asdict(finding) | {"stable_version": prompt.stable, "from": iso_time(start / 1000), "to": iso_time(now)}
    if finding.measure == "cost":
        evidence |= {"candidate": format_money(round(finding.candidate)), "stable": format_money(round(finding.stable))}
    reason = explain(finding, prompt.stable)
    if rollbacks.roll_back(connection, prompt, version, "guard", reason, now, evidence, tenant=tenant) and tenant:
        _roll_back_if_widespread(connection, candidate, f"For {tenant}, {reason}", evidence, now)


def _roll_back_if_widespread(
    connection: Connection, candidate: GuardedVersion, latest_reason: str, evidence: dict[str, Any], now: float
) -> None:
    prompt, version = candidate.prompt, candidate.version
    # Only this stage's, since the tenants that earlier stages found sound are forgotten.
    since = candidate.stage.judged_since / 1000
    in_force = [one for one in rollbacks.in_force(connection, prompt.name) if one.at >= since]
    # An operator's rollback has no evidence, and may have nothing to do with a fault.
    affected = {one.tenant for one in in_force if one.tenant and one.version == version and one.evidence}
    if is_widespread(len(affected), len(affected | looks.tenants_judged(connection, candidate))):
        reason = f"it was worse for each of {some_names(affected)}. {latest_reason}"[: rollbacks.MAX_REASON]
        rollbacks.roll_back(connection, prompt, version, "guard", reason, now, evidence | {"tenants": len(affected)})
