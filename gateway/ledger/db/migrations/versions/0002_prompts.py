"""Prompt versions, their calls and feedback, rollbacks, and the audit trail."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.drop_index("calls_by_prompt", "calls")
    op.create_table(
        "prompt_calls",
        Column("prompt", Text, primary_key=True),
        Column("started_at", BigInteger, primary_key=True),
        Column("request_id", Text, primary_key=True),
        Column("version", Text, nullable=False),
        Column("end_user", Text, nullable=False),
        Column("lot", Integer, nullable=False),
        Column("evidence", Boolean, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("cache", Text),
        Column("finish_reason", Text),
        Column("tags", Text),
        Column("duration_ms", Double),
        Column("first_token_ms", Double),
        Column("input_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        Column("cost", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("prompt_calls_by_time", "prompt_calls", ["started_at"])
    op.create_index(
        "prompt_calls_by_version", "prompt_calls", ["prompt", "evidence", "version", "started_at", "lot", "end_user"]
    )
    op.create_table(
        "feedback",
        Column("request_id", Text, primary_key=True),
        Column("started_at", BigInteger, nullable=False),
        Column("prompt", Text),
        Column("version", Text),
        Column("end_user", Text, nullable=False),
        Column("evidence", Boolean, nullable=False),
        Column("positive", Boolean, nullable=False),
        Column("given_at", BigInteger, nullable=False),
    )
    op.create_index("feedback_by_time", "feedback", ["started_at"])
    op.create_index("feedback_by_version", "feedback", ["prompt", "evidence", "version", "given_at"])
    op.create_table(
        "prompt_versions",
        Column("prompt", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("content", Text, nullable=False),
        Column("first_served_at", BigInteger, nullable=False),
        Column("edited_digest", Text),
    )
    op.create_table(
        "rollout_stages",
        Column("prompt", Text, primary_key=True),
        Column("shares", Text, nullable=False),
        Column("since", BigInteger, nullable=False),
        Column("judged_since", BigInteger, nullable=False),
    )
    op.create_table(
        "guard_looks",
        Column("prompt", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        Column("seen", BigInteger, nullable=False),
        Column("looked_at", BigInteger, nullable=False),
    )
    op.create_table(
        "rollbacks",
        Column("prompt", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("actor", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("evidence", Text, nullable=False),
        Column("announced", Boolean, nullable=False),
    )
    op.create_table(
        "audit",
        Column("id", Integer, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("actor", Text, nullable=False),
        Column("action", Text, nullable=False),
        Column("subject", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("details", Text, nullable=False),
    )
    op.create_index("audit_by_subject", "audit", ["subject", "id"])
