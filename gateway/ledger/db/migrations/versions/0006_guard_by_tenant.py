"""The rollout guard judges each tenant, and a version can be rolled back for one."""

import time

import orjson
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Connection, Text, text

revision = "0006"
down_revision = "0005"

# Of each running rollout. Filling in every row would keep a large ledger locked for a long time.
_CALLS_FILLED_IN = 200_000
_REFUSALS_THAT_MAY_COUNT = ("invalid_request", "forbidden", "model_not_found", "no_target")
_GATEWAY_TROUBLES = ("draining", "state_unavailable", "ledger_unavailable")


def upgrade() -> None:
    op.add_column("prompt_calls", Column("tenant", Text))
    op.add_column("prompt_calls", Column("error_code", Text))
    op.add_column("feedback", Column("tenant", Text))
    op.drop_index("prompt_calls_by_version", "prompt_calls")
    op.drop_index("feedback_by_version", "feedback")
    connection = op.get_bind()
    # The upper bounds of the records so far are whole output caps, so by default budgets count those at their cost.
    mark = "INSERT INTO settings (name, value) SELECT 'close_bounds_since', :now WHERE EXISTS (SELECT 1 FROM days)"
    connection.execute(text(mark), {"now": str(time.time_ns() // 1_000_000)})
    for prompt, shares, since in connection.execute(text("SELECT prompt, shares, since FROM rollout_stages")).all():
        if shares and len(orjson.loads(shares)) > 1:
            _fill_in(connection, prompt, since)
    op.create_index(
        "prompt_calls_by_tenant",
        "prompt_calls",
        ["prompt", "tenant", "evidence", "version", "started_at", "lot", "end_user"],
    )
    op.create_index("feedback_by_tenant", "feedback", ["prompt", "tenant", "evidence", "version", "given_at"])
    op.create_table(
        "tenant_looks",
        Column("prompt", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        Column("tenant", Text, primary_key=True),
        Column("seen", BigInteger, nullable=False),
        Column("looked_at", BigInteger, nullable=False),
        Column("checked_at", BigInteger, nullable=False),
        Column("judged_since", BigInteger, nullable=False),
    )
    op.create_table(
        "tenant_rollbacks",
        Column("prompt", Text, primary_key=True),
        Column("version", Text, primary_key=True),
        Column("at", BigInteger, nullable=False),
        Column("actor", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("evidence", Text, nullable=False),
        Column("announced", Boolean, nullable=False),
        Column("tenant", Text, primary_key=True),
    )


def _fill_in(connection: Connection, prompt: str, since: int) -> None:
    """Copies tenants and error codes from the records, so that a running rollout keeps its evidence."""
    span = "{0}.prompt = :prompt AND {0}.started_at >= :since".format
    oldest = text(
        f"SELECT started_at FROM prompt_calls WHERE {span('prompt_calls')} "
        f"ORDER BY started_at DESC LIMIT 1 OFFSET {_CALLS_FILLED_IN}"
    )
    window = {"prompt": prompt, "since": since}
    window["since"] = connection.scalar(oldest, window) or since
    for table in ("prompt_calls", "feedback"):
        tenant = f"SELECT tenant FROM calls WHERE calls.request_id = {table}.request_id"
        connection.execute(text(f"UPDATE {table} SET tenant = ({tenant}) WHERE {span(table)}"), window)

    failures = text(
        "SELECT p.started_at, p.request_id, p.outcome, p.evidence, calls.record "
        "FROM prompt_calls p JOIN calls ON calls.request_id = p.request_id "
        f"WHERE {span('p')} AND p.outcome IN ('refused', 'error')"
    )
    changes = []
    for at, request_id, outcome, evidence, record in connection.execute(failures, window):
        code = orjson.loads(record).get("error_code")
        counts = code in _REFUSALS_THAT_MAY_COUNT if outcome == "refused" else code not in _GATEWAY_TROUBLES
        if outcome == "refused" or not counts:
            key = {"prompt": prompt, "at": at, "id": request_id}
            changes.append(key | {"code": code, "evidence": bool(evidence) and counts})
    if changes:
        update = "UPDATE prompt_calls SET error_code = :code, evidence = :evidence"
        connection.execute(text(f"{update} WHERE prompt = :prompt AND started_at = :at AND request_id = :id"), changes)
