"""When the guard looks at a candidate. The schedule is kept here so that all workers together follow one."""

from dataclasses import dataclass

from sqlalchemy import Column, Connection, func, select

from gateway.ledger import bulk
from gateway.ledger.prompts import stages
from gateway.ledger.schema import feedback, guard_looks, prompt_calls
from gateway.rules.guard import Look, news_in

_MOST_NEWS = 20_000
_LONGEST_PAUSE_MS = 30_000


@dataclass(frozen=True, slots=True)
class DueLook:
    prompt: str
    version: str
    stage: stages.Stage
    look: Look


def due(connection: Connection, prompt: str, version: str, stage: stages.Stage, now: float) -> DueLook | None:
    query = select(guard_looks.c.seen, guard_looks.c.looked_at).filter_by(prompt=prompt, version=version)
    seen, looked_at = connection.execute(query).first() or (0, stage.judged_since)
    # A look costs more as the calls pile up, and each adds less.
    if now * 1000 - looked_at < min(2 * seen, _LONGEST_PAUSE_MS):
        return None
    times = (prompt_calls.c.started_at, feedback.c.given_at)
    look = Look(seen, sum(news_in(_counts(connection, time, prompt, version, looked_at)) for time in times))
    return DueLook(prompt, version, stage, look) if look.is_due else None


def claim(connection: Connection, wanted: DueLook, now: float) -> bool:
    """False if another worker took it, or the stage has ended."""
    if stages.find(connection, wanted.prompt, lock=True) != wanted.stage:
        return False
    bulk.insert(connection, guard_looks, [(wanted.prompt, wanted.version, 0, 0)])
    update = guard_looks.update().filter_by(prompt=wanted.prompt, version=wanted.version, seen=wanted.look.seen)
    progress = {"seen": wanted.look.seen + wanted.look.news, "looked_at": int(now * 1000)}
    return connection.execute(update.values(progress)).rowcount == 1


def _counts(connection: Connection, time: Column[int], prompt: str, version: str, since: int) -> list[int]:
    rows = select(time.table.c.end_user).filter_by(prompt=prompt, evidence=True, version=version).where(time >= since)
    latest = rows.order_by(time.desc()).limit(_MOST_NEWS).subquery()
    return list(connection.scalars(select(func.count()).select_from(latest).group_by(latest.c.end_user)))
