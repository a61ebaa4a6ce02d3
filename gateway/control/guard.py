"""Takes the looks at each guarded candidate that are due, and rolls back what is worse."""

from dataclasses import asdict
from functools import partial

from sqlalchemy import Connection

from gateway.ledger.audit import iso
from gateway.ledger.ledger import Ledger
from gateway.ledger.prompts import looks, observations, rollbacks, stages
from gateway.model.clock import Clock
from gateway.model.money import format_money
from gateway.model.version import Guard
from gateway.rules.guard import Finding, judge, refusals_may_hide_a_fault
from gateway.rules.rollout import Prompt
from gateway.rules.verdict import explain

LOOK_TIMEOUT = 20.0


async def guard_rollouts(ledger: Ledger, prompts: list[Prompt], clock: Clock) -> None:
    """Raises Unavailable."""
    if not (guarded := [prompt for prompt in prompts if prompt.guard and prompt.candidates]):
        return
    for prompt, due in await ledger.read(partial(_due_looks, guarded, clock.wall())):
        if not prompt.guard or not await ledger.write(partial(looks.claim, wanted=due, now=clock.wall())):
            continue
        if found := await ledger.analyse(partial(_look, prompt, prompt.guard, due), LOOK_TIMEOUT):
            await ledger.write(partial(_roll_back, prompt, due, *found, clock.wall()))


def _due_looks(prompts: list[Prompt], now: float, connection: Connection) -> list[tuple[Prompt, looks.DueLook]]:
    undone = {(rollback.prompt, rollback.version) for rollback in rollbacks.in_force(connection)}
    return [
        (prompt, due)
        for prompt in prompts
        # A worker whose policy is behind must not judge by the wrong shares.
        if (stage := stages.find(connection, prompt.name)) and stage.shares == stages.shares_of(prompt)
        for version in prompt.candidates
        if (prompt.name, version) not in undone and (due := looks.due(connection, prompt.name, version, stage, now))
    ]


def _look(prompt: Prompt, guard: Guard, due: looks.DueLook, connection: Connection) -> tuple[Finding, int] | None:
    read = partial(observations.evidence, connection, prompt, due.version, due.stage.judged_since)
    candidate, stable, start = read()
    twice = refusals_may_hide_a_fault([*candidate, *stable])
    trials = len(prompt.candidates) * (2 if twice else 1)
    finding = judge(candidate, stable, guard, due.look, trials)
    if twice and not finding:
        candidate, stable, start = read(refusals=False)
        finding = judge(candidate, stable, guard, due.look, trials)
    return (finding, start) if finding else None


def _roll_back(
    prompt: Prompt, due: looks.DueLook, finding: Finding, start: int, now: float, connection: Connection
) -> None:
    if stages.find(connection, prompt.name, lock=True) != due.stage:
        return  # Someone changed the rollout during the look.
    evidence = asdict(finding) | {"stable_version": prompt.stable, "from": iso(start / 1000), "to": iso(now)}
    if finding.measure == "cost":
        evidence |= {"candidate": format_money(round(finding.candidate)), "stable": format_money(round(finding.stable))}
    rollbacks.roll_back(connection, prompt, due.version, "guard", explain(finding, prompt.stable), now, evidence)
