"""Stores the content of every prompt version that has served a call, so that it can never change afterwards."""

from collections.abc import Container, Mapping

from sqlalchemy import Connection, select

from gateway.ledger import audit
from gateway.ledger.audit import AuditEntry
from gateway.ledger.db import bulk
from gateway.ledger.db.schema import prompt_versions, storable
from gateway.model.version import ServedContent, VersionContent, VersionKey


def subject_of(prompt: str) -> str:
    """Return a prompt's subject in the audit trail."""
    return f"prompt:{prompt}"


def save(connection: Connection, served: Mapping[VersionKey, ServedContent], now: float) -> None:
    """Store versions that have been served. Where replicas disagree on the content, the first write wins."""
    bulk.insert(connection, prompt_versions, [(*key, *served[key], int(now * 1000), None) for key in sorted(served)])


def load(connection: Connection, known: Container[VersionKey] = ()) -> dict[VersionKey, ServedContent]:
    """Return the stored versions, except those that the caller already has."""
    keys = connection.execute(select(prompt_versions.c.prompt, prompt_versions.c.version)).all()
    return {key: found for key in map(tuple, keys) if key not in known and (found := _find(connection, *key))}


def content_of(connection: Connection, prompt: str, version: str) -> VersionContent | None:
    return VersionContent.from_text(served.text) if (served := _find(connection, prompt, version)) else None


def note_edit(connection: Connection, key: VersionKey, digest: str, now: float) -> bool:
    """Record that the policy has edited a served version. Return True only to the first worker to see this edit."""
    prompt, version = key
    is_new_edit = prompt_versions.c.edited_digest.is_distinct_from(digest)
    update = prompt_versions.update().filter_by(prompt=prompt, version=version).where(is_new_edit)
    if not connection.execute(update.values(edited_digest=digest)).rowcount:
        return False
    reason = f"{version} was edited after it had served calls. The stored content is served."
    details = {"version": version, "digest": digest}
    audit.append(connection, AuditEntry(now, "policy", "prompt.edit_ignored", subject_of(prompt), reason, details))
    return True


def _find(connection: Connection, prompt: str, version: str) -> ServedContent | None:
    query = select(prompt_versions.c.digest, prompt_versions.c.content)
    row = connection.execute(query.filter_by(prompt=storable(prompt), version=storable(version))).first()
    return ServedContent(*row) if row else None
