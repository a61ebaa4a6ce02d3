"""Owners of every kind of id that a provider keeps, some of which expire."""

from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("conversations", Column("expires_at", BigInteger))
    op.create_index("conversations_by_expiry", "conversations", ["expires_at"])
