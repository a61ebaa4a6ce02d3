"""The console's sessions, kept where every replica finds them."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from gateway.ledger.labels import storable
from gateway.ledger.schema import sessions

MOST_PER_OPERATOR = 200


class Session(NamedTuple):
    seal: str
    expires_at: float  # seconds since the epoch


def add(connection: Connection, digest: str, operator: str, session: Session, now: float) -> None:
    """Also drops those that have expired, and this operator's oldest if there are too many."""
    name, columns = storable(operator), sessions.c
    own = select(columns.digest).where(columns.operator == name).order_by(columns.expires_at.desc())
    is_surplus = columns.digest.in_(own.offset(MOST_PER_OPERATOR - 1))
    connection.execute(sessions.delete().where((columns.expires_at <= int(now * 1000)) | is_surplus))
    expires_at = int(session.expires_at * 1000)
    connection.execute(sessions.insert().values(digest=digest, operator=name, seal=session.seal, expires_at=expires_at))


def find(connection: Connection, digest: str) -> Session | None:
    """It may have expired."""
    row = connection.execute(select(sessions).filter_by(digest=digest)).first()
    return Session(row.seal, row.expires_at / 1000) if row else None


def remove(connection: Connection, digest: str) -> None:
    connection.execute(sessions.delete().filter_by(digest=digest))
