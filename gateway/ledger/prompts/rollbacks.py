"""Versions whose users have been sent back to the stable one, and the history of such changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from gateway.ledger import audit, bulk
from gateway.ledger.errors import BadQuery
from gateway.ledger.labels import storable
from gateway.ledger.prompts import stages
from gateway.ledger.prompts.versions import subject_of
from gateway.ledger.schema import rollbacks, rollout_stages
from gateway.rules.rollout import Prompt

MAX_REASON = 1000


@dataclass(frozen=True, slots=True)
class Rollback:
    prompt: str
    version: str
    at: float
    actor: str
    reason: str
    evidence: Mapping[str, Any]
    announced: bool

    def to_json(self) -> dict[str, Any]:
        why = {"actor": self.actor, "reason": self.reason, "evidence": self.evidence}
        return {"prompt": self.prompt, "version": self.version, "at": audit.iso(self.at), **why}


def in_force(connection: Connection, prompt: str | None = None) -> list[Rollback]:
    query = select(rollbacks).order_by(rollbacks.c.at)
    return list(map(_read, connection.execute(query if prompt is None else query.filter_by(prompt=storable(prompt)))))


def roll_back(
    connection: Connection,
    prompt: Prompt,
    version: str | None,
    actor: str,
    reason: str,
    now: float,
    evidence: Mapping[str, Any] | None = None,
) -> list[str]:
    """One version, or else every candidate. Returns those that were not rolled back already. Raises BadQuery."""
    if version is not None and version not in prompt.versions:
        raise BadQuery(f"{prompt.name} has no such version. It has {', '.join(prompt.versions)}.")
    if version == prompt.stable or not (wanted := [version] if version else prompt.candidates):
        raise BadQuery(
            f"{prompt.stable} is the stable version of {prompt.name}, and only a candidate can be rolled back. "
            "To go back further, put an earlier version last in the policy's `rollout`, at 100 percent."
        )
    done = _lock(connection, prompt.name, reason)
    changed = [number for number in wanted if number not in done]
    for number in changed:
        proof = orjson.dumps(evidence or {}).decode()
        bulk.insert(connection, rollbacks, [(prompt.name, number, int(now * 1000), actor, reason, proof, False)])
        details = {"version": number, "to": prompt.stable, "evidence": evidence or {}}
        audit.note(connection, audit.Entry(now, actor, "prompt.rollback", subject_of(prompt.name), reason, details))
        stages.start_afresh(connection, prompt.name, now, report_too=False)
    return changed


def resume(
    connection: Connection, prompt: Prompt, version: str | None, actor: str, reason: str, now: float
) -> list[str]:
    """One version, or else all. Returns those that were rolled back. The guard forgets what it has seen."""
    done = _lock(connection, prompt.name, reason)
    if version is not None and version not in prompt.versions and version not in done:
        raise BadQuery(f"{prompt.name} has no such version. It has {', '.join(prompt.versions)}.")
    changed = [number for number in done if version in (None, number)]
    for number in changed:
        connection.execute(rollbacks.delete().filter_by(prompt=prompt.name, version=number))
        entry = audit.Entry(now, actor, "prompt.resume", subject_of(prompt.name), reason, {"version": number})
        audit.note(connection, entry)
        stages.start_afresh(connection, prompt.name, now, report_too=True)
    return changed


def claim_unannounced(connection: Connection) -> list[Rollback]:
    """Each is returned once, to one worker, whoever made it."""
    update = rollbacks.update().where(~rollbacks.c.announced).values(announced=True)
    return list(map(_read, connection.execute(update.returning(*rollbacks.c))))


def history(connection: Connection, prompt: str, *, before: int | None = None, limit: int = 100) -> list[audit.Entry]:
    return audit.entries(connection, subject_of(prompt), before=before, limit=limit)


def _lock(connection: Connection, prompt: str, reason: str) -> list[str]:
    """Keeps other changes to this prompt waiting, and returns its versions that are rolled back."""
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise BadQuery(f"Give the reason in one line of at most {MAX_REASON:,} characters.")
    bulk.insert(connection, rollout_stages, [(prompt, "", 0, 0)])
    stages.find(connection, prompt, lock=True)
    return [rollback.version for rollback in in_force(connection, prompt)]


def _read(row: Row[Any]) -> Rollback:
    evidence = orjson.loads(row.evidence)
    return Rollback(row.prompt, row.version, row.at / 1000, row.actor, row.reason, evidence, row.announced)
