"""The content of every version that has served a call."""

from collections.abc import Container, Mapping

from sqlalchemy import Connection, select

from gateway.ledger import audit
from gateway.ledger.db import bulk
from gateway.ledger.db.schema import prompt_versions as versions
from gateway.ledger.db.schema import storable
from gateway.model.version import ServedContent, VersionContent, VersionKey


def subject_of(prompt: str) -> str:
    """In the audit trail."""
    return f"prompt:{prompt}"


def save(connection: Connection, served: Mapping[VersionKey, ServedContent], now: float) -> None:
    """Where replicas disagree, the first to get here wins."""
    bulk.insert(connection, versions, [(*key, *served[key], int(now * 1000), None) for key in sorted(served)])


def load(connection: Connection, known: Container[VersionKey] = ()) -> dict[VersionKey, ServedContent]:
    keys = [(row.prompt, row.version) for row in connection.execute(select(versions.c.prompt, versions.c.version))]
    return {key: found for key in keys if key not in known and (found := _find(connection, *key))}


def content_of(connection: Connection, prompt: str, version: str) -> VersionContent | None:
    return VersionContent.from_text(served.text) if (served := _find(connection, prompt, version)) else None


def note_edit(connection: Connection, key: VersionKey, digest: str, now: float) -> bool:
    """For a policy that holds other content than was served. True for the first worker to see this edit."""
    prompt, version = key
    is_news = versions.c.edited_digest.is_distinct_from(digest)
    update = versions.update().where(versions.c.prompt == prompt, versions.c.version == version, is_news)
    if not connection.execute(update.values(edited_digest=digest)).rowcount:
        return False
    reason = f"{version} was edited after it had served calls. The stored content is served."
    details = {"version": version, "digest": digest}
    audit.append(
        connection, audit.AuditEntry(now, "policy", "prompt.edit_ignored", subject_of(prompt), reason, details)
    )
    return True


def _find(connection: Connection, prompt: str, version: str) -> ServedContent | None:
    query = select(versions.c.digest, versions.c.content)
    row = connection.execute(query.filter_by(prompt=storable(prompt), version=storable(version))).first()
    return ServedContent(*row) if row else None
