"""What operators put in force during an incident."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "overrides",
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("terms", Text, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("expires_at", BigInteger),
        Column("actor", Text, nullable=False),
        Column("reason", Text, nullable=False),
    )
