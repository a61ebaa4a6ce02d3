"""The SQL with which the rollout guard lists a prompt's tenants, at a cost that does not grow with their calls."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, text

from gateway.rules.prompts.rollout import Prompt

# `names` lists the tenants that have called :prompt, up to :most of them after the name :after. It steps through the
# index from one tenant to the next (a loose index scan), where SELECT DISTINCT would read every call.
# `tenants` keeps those for which :version is not rolled back, each with `since`, from when its calls are judged.
_STILL_IN_ROLLOUT = """
WITH RECURSIVE names(tenant, number) AS (
  SELECT (SELECT min(tenant) FROM prompt_calls WHERE prompt = :prompt AND tenant > :after), 1
  UNION ALL
  SELECT (SELECT min(tenant) FROM prompt_calls c WHERE c.prompt = :prompt AND c.tenant > names.tenant), number + 1
  FROM names WHERE tenant IS NOT NULL AND number < :most
), tenants AS MATERIALIZED (
  SELECT names.tenant, coalesce(l.judged_since, :since) AS since, coalesce(l.seen, 0) AS seen,
    coalesce(l.looked_at, :since) AS looked_at, coalesce(l.checked_at, :since) AS checked_at
  FROM names LEFT JOIN tenant_looks l
    ON l.prompt = :prompt AND l.version = :version AND l.tenant = names.tenant AND l.judged_since >= :since
  WHERE names.tenant IS NOT NULL
    AND names.tenant NOT IN (SELECT tenant FROM tenant_rollbacks WHERE prompt = :prompt AND version = :version)
)
"""

# Selects the rows that the guard counts, where `c` is `prompt_calls` or `feedback`, and `t` is `tenants`.
EVIDENCE = "c.prompt = :prompt AND c.tenant = t.tenant AND c.evidence = true"


def query(
    connection: Connection, sql: str, prompt: Prompt, version: str, since: int, **values: str | int
) -> Sequence[Any]:
    """Run `sql` as the continuation of a WITH clause that defines `names` and `tenants`, and return the rows.

    `since` is the stage's `judged_since`. The values `after` and `most` choose a page of the tenants.
    """
    if connection.dialect.name == "postgresql":
        # The planner mistakes these index look-ups for heavy work, and would spend seconds compiling them.
        connection.exec_driver_sql("SET LOCAL jit = off")
    common = {"prompt": prompt.name, "version": version, "stable": prompt.stable, "since": since}
    every_tenant = {"after": "", "most": 2**31 - 1}
    return connection.execute(text(_STILL_IN_ROLLOUT + sql), every_tenant | common | values).all()


def all_rolled_back(connection: Connection, prompt: Prompt, version: str, rollbacks: int) -> bool:
    """Return whether the version's per-tenant rollbacks, `rollbacks` in number, cover every tenant of the prompt."""
    sql = "SELECT (SELECT count(tenant) FROM names), (SELECT count(*) FROM tenants)"
    # If any tenant has no rollback, one is among the first `rollbacks + 1`, so no more are read.
    [(callers, remaining)] = query(connection, sql, prompt, version, 0, most=rollbacks + 1)
    return bool(callers and not remaining)
