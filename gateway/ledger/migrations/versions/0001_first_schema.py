"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "settings",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "journals",
        Column("name", Text, primary_key=True),
        Column("segment", Integer, nullable=False),
        Column("byte_offset", BigInteger, nullable=False),
        Column("complete_until", BigInteger),
        Column("closed_at", BigInteger),
    )
    op.create_table(
        "calls",
        Column("request_id", Text, primary_key=True),
        Column("started_at", BigInteger, nullable=False),
        Column("tenant", Text, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("prompt", Text),
        Column("prompt_version", Text),
        Column("duration_ms", Double),
        Column("first_token_ms", Double),
        Column("record", Text, nullable=False),
    )
    op.create_index("calls_by_time", "calls", ["started_at"])
    op.create_table(
        "responses",
        Column("response_id", Text, primary_key=True),
        Column("tenant", Text, primary_key=True),
        Column("request_id", Text, nullable=False),
        Column("started_at", BigInteger, nullable=False),
    )
    op.create_index("responses_by_time", "responses", ["started_at"])
    op.create_table(
        "spend",
        Column("request_id", Text, nullable=False),
        Column("started_at", BigInteger, nullable=False),
        Column("tenant", Text, nullable=False),
        Column("cost_center", Text),
        Column("key_name", Text),
        Column("end_user", Text),
        Column("tags", Text),
        Column("model", Text),
        Column("prompt", Text),
        Column("prompt_version", Text),
        Column("provider", Text),
        Column("provider_model", Text),
        Column("requests", Integer, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("cache_read_tokens", BigInteger, nullable=False),
        Column("cache_write_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        Column("cost", BigInteger, nullable=False),
        Column("estimated_cost", BigInteger, nullable=False),
        Column("cost_upper_bound", BigInteger, nullable=False),
        Column("saved", BigInteger, nullable=False),
    )
    op.create_index("spend_by_time", "spend", ["started_at"])
    op.create_table(
        "in_flight",
        Column("request_id", Text, primary_key=True),
        Column("journal", Text, nullable=False),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "set_aside",
        Column("digest", Text, primary_key=True),
        Column("journal", Text, nullable=False),
        Column("found_at", BigInteger, nullable=False),
        Column("reason", Text, nullable=False),
        Column("line", LargeBinary, nullable=False),
    )
