"""Reads a prompt's calls, never more than a fixed number of them."""

from collections import Counter
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from gateway.ledger.labels import storable
from gateway.ledger.rows import LOTS
from gateway.ledger.schema import feedback, prompt_calls
from gateway.model.observation import Observation
from gateway.rules.rollout import Prompt

GUARD_CALLS = 20_000  # of each version
_GUARD_SCAN = 400_000  # index entries that the database may pass over to find them
_STABLE_USERS_PER_CANDIDATE = 20  # more would add next to nothing

_c = prompt_calls.c
_COLUMNS: tuple[ColumnElement[Any], ...] = (
    *(_c.version, _c.end_user, _c.outcome, _c.duration_ms, _c.cost, feedback.c.positive, _c.first_token_ms),
    *(_c.input_tokens, _c.output_tokens, _c.finish_reason, _c.cache, _c.tags, _c.started_at),
)


def between(
    connection: Connection, prompt: str, start: int, end: int, most: int, *, evidence_only: bool = False
) -> list[Observation]:
    """Newest first."""
    conditions = [_c.prompt == storable(prompt), _c.started_at >= start, _c.started_at < end]
    if evidence_only:
        # Not `evidence = true`, which could lead the database to the wrong index.
        conditions.append(_c.evidence.is_not(False))
    return _latest(connection, conditions, most)


def evidence(
    connection: Connection, prompt: Prompt, version: str, since: int, *, refusals: bool = True
) -> tuple[list[Observation], list[Observation], int]:
    """The candidate's calls and the stable version's, and the time from which both are taken."""
    shares = dict(prompt.shares)
    lots = -(-LOTS * _STABLE_USERS_PER_CANDIDATE * shares[version] // max(shares[prompt.stable], 1))
    wanted = [] if refusals else [_c.outcome != "refused"]
    ours, our_start = _sample(connection, prompt.name, version, since, wanted)
    theirs, start = _sample(connection, prompt.name, prompt.stable, our_start, [*wanted, _c.lot < lots])
    return [call for call in ours if call.started_at >= start], theirs, start


def _sample(
    connection: Connection, prompt: str, version: str, since: int, wanted: list[ColumnElement[bool]]
) -> tuple[list[Observation], int]:
    own = [_c.prompt == prompt, _c.evidence == True, _c.version == version]  # noqa: E712
    times = select(_c.started_at).where(*own, _c.started_at >= since).order_by(_c.started_at.desc())
    since = connection.scalar(times.offset(_GUARD_SCAN).limit(1)) or since
    conditions = [*own, _c.started_at >= since, *wanted]
    calls = _latest(connection, conditions, GUARD_CALLS)
    if len(calls) < GUARD_CALLS:
        return calls, since
    # Heavy users would crowd the others out, and leave too few for a verdict.
    heavy = {user for user, count in Counter(call.user for call in calls).items() if count > GUARD_CALLS / 20}
    others = _latest(connection, [*conditions, _c.end_user.not_in(heavy)], GUARD_CALLS) if heavy else calls
    start = others[-1].started_at if len(others) == GUARD_CALLS else since
    return [call for call in calls if call.user in heavy] + others, start


def _latest(connection: Connection, conditions: list[ColumnElement[bool]], most: int) -> list[Observation]:
    query = select(*_COLUMNS).outerjoin_from(prompt_calls, feedback, feedback.c.request_id == _c.request_id)
    rows = connection.execute(query.where(*conditions).order_by(_c.started_at.desc()).limit(most))
    return list(map(Observation._make, rows.fetchall()))
