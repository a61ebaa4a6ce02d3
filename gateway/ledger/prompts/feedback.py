"""Thumbs up and down."""

from sqlalchemy import Connection

from gateway.ledger import bulk
from gateway.ledger.rows import vote_row
from gateway.ledger.schema import feedback


def vote(connection: Connection, record: bytes, positive: bool, now: float) -> None:
    """For the call with this record, which need not be booked yet. A later vote replaces an earlier one."""
    row = vote_row(record, positive, int(now * 1000))
    bulk.insert(connection, feedback, [row])
    update = feedback.update().where(feedback.c.request_id == row[0], feedback.c.positive != positive)
    connection.execute(update.values(positive=positive, given_at=int(now * 1000)))
