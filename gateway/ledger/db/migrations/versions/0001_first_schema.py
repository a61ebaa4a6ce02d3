"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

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
        Column("opened_at", BigInteger, nullable=False),
        Column("segment", Integer, nullable=False),
        Column("byte_offset", BigInteger, nullable=False),
        Column("complete_until", BigInteger),
        Column("gap_from", BigInteger),
        Column("gap_until", BigInteger),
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
        Column("cache", Text),
        Column("finish_reason", Text),
        Column("duration_ms", Double),
        Column("first_token_ms", Double),
        Column("record", Text, nullable=False),
    )
    op.create_index("calls_by_time", "calls", ["started_at"])
    op.create_index("calls_by_tenant", "calls", ["tenant", "started_at"])
    op.create_index("calls_by_outcome", "calls", ["outcome", "started_at"])
    op.create_index(
        "calls_by_prompt", "calls", ["prompt", "prompt_version", "started_at", "duration_ms", "first_token_ms"]
    )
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
    op.create_index("spend_by_user", "spend", ["end_user", "started_at"])
    op.create_table(
        "days",
        Column("starts_at", BigInteger, primary_key=True, autoincrement=False),
        Column("ends_at", BigInteger, nullable=False),
        Column("itemised", Boolean, nullable=False),
    )
    route = ["model", "prompt", "prompt_version", "provider", "provider_model"]
    _create_rollup("daily", ["cost_center", "key_name", *route], index=[])
    _create_rollup("daily_users", ["end_user"], index=["end_user"])
    _create_rollup("daily_tags", ["cost_center", "key_name", "tags", *route], index=[])
    _create_rollup("daily_details", ["cost_center", "key_name", "end_user", "tags", *route], index=[])
    op.create_table(
        "in_flight",
        Column("request_id", Text, primary_key=True),
        Column("journal", Text, nullable=False),
        Column("started_at", BigInteger),
        Column("record", LargeBinary, nullable=False),
    )
    op.create_table(
        "conversations",
        Column("id", Text, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("provider", Text, nullable=False),
    )
    op.create_table(
        "set_aside",
        Column("digest", Text, primary_key=True),
        Column("journal", Text, nullable=False),
        Column("started_at", BigInteger, nullable=False),
        Column("reason", Text, nullable=False),
        Column("line", LargeBinary, nullable=False),
    )


def _create_rollup(name: str, labels: list[str], index: list[str]) -> None:
    sums = ["requests", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
    for amount in ("cost", "estimated_cost", "cost_upper_bound", "saved"):
        sums += [f"{amount}_units", f"{amount}_billionths"]
    op.create_table(
        name,
        Column("day", BigInteger, primary_key=True),
        Column("digest", LargeBinary, primary_key=True),
        *(Column(label, Text) for label in ["tenant", *labels]),
        *(Column(figure, BigInteger, nullable=False) for figure in sums),
    )
    op.create_index(f"{name}_by_tenant", name, ["tenant", *index, "day"])
