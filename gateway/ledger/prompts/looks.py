"""When the guard looks at a candidate. The schedules are kept here so that all workers together follow them.

Each tenant has a schedule of its own, and one more is for the pooled look at all tenants together.
"""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Column, Connection, func, select

from gateway.ledger.db import bulk
from gateway.ledger.db.schema import feedback, guard_looks, prompt_calls, tenant_looks
from gateway.ledger.prompts import stages, tenants
from gateway.rules.prompts.guard import (
    LEAST_NEWS,
    MOST_WEIGHT,
    GuardSchedule,
    calls_per_tenant,
    capped_sample_count,
    pooled_sample_count,
)
from gateway.rules.prompts.rollout import Prompt

_MAX_NEW_ROWS = 20_000
_LONGEST_PAUSE_MS = 30_000
_SOURCES = (("prompt_calls", "started_at"), ("feedback", "given_at"))


def _latest(table: str, time: str, since: str) -> str:
    return f"""(
      SELECT end_user FROM {table} c WHERE {tenants.EVIDENCE} AND c.version = :version AND c.{time} >= {since}
      ORDER BY c.{time} DESC LIMIT :each
    ) AS latest"""


_UNCHECKED = " + ".join(f"(SELECT count(*) FROM {_latest(*source, 't.checked_at')})" for source in _SOURCES)
_PAGE = f"""
SELECT names.tenant, t.since, t.seen, t.looked_at, t.checked_at, {_UNCHECKED} AS unchecked
FROM names LEFT JOIN tenants t ON t.tenant = names.tenant ORDER BY names.number
"""
_ACTIVE = f"""
SELECT count(*) FROM tenants t WHERE (
  SELECT 1 FROM prompt_calls c
  WHERE {tenants.EVIDENCE} AND c.version IN (:version, :stable) AND c.started_at >= t.since LIMIT 1
) = 1
"""
# As `news_in` weighs them.
_NEWS = " + ".join(
    f"""(
      SELECT coalesce(sum(CASE WHEN n < {MOST_WEIGHT} THEN n ELSE {MOST_WEIGHT} END), 0)
      FROM (SELECT count(*) AS n FROM {_latest(*source, ":looked_at")} GROUP BY end_user) AS users
    )"""
    for source in _SOURCES
)


@dataclass(frozen=True, slots=True)
class GuardedVersion:
    """A version under guard, in the present stage of its rollout."""

    prompt: Prompt
    version: str
    stage: stages.RolloutStage


class TenantSchedule(NamedTuple):
    tenant: str
    since: int  # from when its calls are judged
    seen: int
    looked_at: int
    checked_at: int


def next_tenants(
    connection: Connection, candidate: GuardedVersion, after: str, most: int, now: float
) -> tuple[list[TenantSchedule], str]:
    """Of the next `most` tenants by name, those with enough new calls and votes that a look may be due.

    Also returns the name to go on after, which is empty at the end of the list.
    """
    rollout = candidate.prompt, candidate.version, candidate.stage.judged_since
    rows = tenants.query(connection, _PAGE, *rollout, after=after, most=most, each=LEAST_NEWS)
    schedules = [TenantSchedule(*row[:-1]) for row in rows if row.unchecked >= LEAST_NEWS]
    return [one for one in schedules if not _is_pausing(one.seen, one.looked_at, now)], rows[-1].tenant or ""


def tenant_look(connection: Connection, candidate: GuardedVersion, schedule: TenantSchedule) -> GuardSchedule:
    """The tenant's next look, whether or not it is due yet."""

    def news(time: Column[int]) -> int:
        own = {"prompt": candidate.prompt.name, "tenant": schedule.tenant, "version": candidate.version}
        rows = select(time.table.c.end_user).filter_by(**own, evidence=True).where(time >= schedule.looked_at)
        latest = rows.order_by(time.desc()).limit(_MAX_NEW_ROWS).subquery()
        return capped_sample_count(
            connection.scalars(select(func.count()).select_from(latest).group_by(latest.c.end_user))
        )

    return GuardSchedule(schedule.seen, news(prompt_calls.c.started_at) + news(feedback.c.given_at))


def claim_tenant_look(
    connection: Connection, candidate: GuardedVersion, schedule: TenantSchedule, look: GuardSchedule, now: float
) -> bool:
    """Notes that the tenant was checked. True if its look is due and this worker is the one to take it."""
    if not is_current(connection, candidate):
        return False
    key = {"prompt": candidate.prompt.name, "version": candidate.version, "tenant": schedule.tenant}
    stored = connection.execute(select(tenant_looks).filter_by(**key)).first()
    if stored and stored.judged_since >= schedule.since and stored.checked_at != schedule.checked_at:
        return False
    moment = int(now * 1000)
    progress = (look.seen + look.news, moment) if look.is_due else (look.seen, schedule.looked_at)
    connection.execute(tenant_looks.delete().filter_by(**key))
    bulk.insert(connection, tenant_looks, [(*key.values(), *progress, moment, schedule.since)])
    return look.is_due


def is_current(connection: Connection, candidate: GuardedVersion, schedule: TenantSchedule | None = None) -> bool:
    """Whether nobody has changed the rollout since it was read. Locks it, so that this stays true."""
    if stages.find(connection, candidate.prompt.name, lock=True) != candidate.stage:
        return False
    if schedule is None:
        return True
    key = {"prompt": candidate.prompt.name, "version": candidate.version, "tenant": schedule.tenant}
    return bool(connection.scalar(select(tenant_looks.c.judged_since).filter_by(**key)) == schedule.since)


def tenants_judged(connection: Connection, candidate: GuardedVersion) -> set[str]:
    """Those that have had a look of their own in this stage."""
    columns = tenant_looks.c
    query = select(columns.tenant).filter_by(prompt=candidate.prompt.name, version=candidate.version)
    return set(connection.scalars(query.where(columns.seen > 0, columns.judged_since >= candidate.stage.judged_since)))


def pooled_look(connection: Connection, candidate: GuardedVersion, now: float) -> tuple[GuardSchedule, int]:
    """The next pooled look, whether or not it is due yet, and how many tenants have calls to pool."""
    prompt, version, since = candidate.prompt, candidate.version, candidate.stage.judged_since
    query = select(guard_looks.c.seen, guard_looks.c.looked_at).filter_by(prompt=prompt.name, version=version)
    seen, looked_at = connection.execute(query).first() or (0, since)
    if _is_pausing(seen, looked_at, now):
        return GuardSchedule(seen, 0), 0
    [(active,)] = tenants.query(connection, _ACTIVE, prompt, version, since)
    if active < 2:
        return GuardSchedule(seen, 0), active
    sql, each = f"SELECT {_NEWS} FROM tenants t", calls_per_tenant(active)
    news = tenants.query(connection, sql, prompt, version, since, looked_at=looked_at, each=each)
    return GuardSchedule(seen, pooled_sample_count([int(count) for (count,) in news])), active


def claim_pooled_look(connection: Connection, candidate: GuardedVersion, look: GuardSchedule, now: float) -> bool:
    """False if another worker took it, or the stage has ended."""
    if not is_current(connection, candidate):
        return False
    bulk.insert(connection, guard_looks, [(candidate.prompt.name, candidate.version, 0, 0)])
    update = guard_looks.update().filter_by(prompt=candidate.prompt.name, version=candidate.version, seen=look.seen)
    return connection.execute(update.values(seen=look.seen + look.news, looked_at=int(now * 1000))).rowcount == 1


def _is_pausing(seen: int, looked_at: int, now: float) -> bool:
    """A look costs more as the calls pile up, and each adds less."""
    return now * 1000 - looked_at < min(2 * seen, _LONGEST_PAUSE_MS)
