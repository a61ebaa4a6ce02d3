"""Who is signed in to the console."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("operator", Text, nullable=False),
        Column("seal", Text, nullable=False),
        Column("expires_at", BigInteger, nullable=False),
    )
