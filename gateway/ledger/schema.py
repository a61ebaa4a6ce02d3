"""The tables as they are now. Every change needs a migration.

Times are milliseconds since the epoch, and money is in billionths of the ledger's currency.
"""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0001"

metadata = MetaData()

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# One row per run of a worker, which says how much of its journal is here.
journals = Table(
    "journals",
    metadata,
    Column("name", Text, primary_key=True),
    Column("segment", Integer, nullable=False),
    Column("byte_offset", BigInteger, nullable=False),
    Column("complete_until", BigInteger),  # all that the worker wrote before this time has arrived
    Column("closed_at", BigInteger),  # set once nothing more can arrive
)

# One row per call that has ended. It never changes.
calls = Table(
    "calls",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("started_at", BigInteger, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("prompt", Text),
    Column("prompt_version", Text),
    Column("duration_ms", Double),
    Column("first_token_ms", Double),
    Column("record", Text, nullable=False),
    Index("calls_by_time", "started_at"),
)

# The call behind each response that a provider keeps.
responses = Table(
    "responses",
    metadata,
    Column("response_id", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("request_id", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Index("responses_by_time", "started_at"),
)

# What reports add up: a row for each call, and one more for each earlier attempt that was billed. It repeats the
# call's labels so that a sum needs no join and never reads the wide records.
spend = Table(
    "spend",
    metadata,
    Column("request_id", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("cost_center", Text),
    Column("key_name", Text),
    Column("end_user", Text),
    Column("tags", Text),  # a JSON object with sorted keys
    Column("model", Text),
    Column("prompt", Text),
    Column("prompt_version", Text),
    Column("provider", Text),
    Column("provider_model", Text),
    Column("requests", Integer, nullable=False),  # 0 for an earlier attempt
    Column("input_tokens", BigInteger, nullable=False),
    Column("cache_read_tokens", BigInteger, nullable=False),
    Column("cache_write_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost", BigInteger, nullable=False),
    Column("estimated_cost", BigInteger, nullable=False),
    Column("cost_upper_bound", BigInteger, nullable=False),  # the whole call's; 0 for an earlier attempt
    Column("saved", BigInteger, nullable=False),
    Index("spend_by_time", "started_at"),
)

# Calls that have begun, each with the record that stands if its worker dies. Keeping them here lets a journal's
# files go while a long stream is still running.
in_flight = Table(
    "in_flight",
    metadata,
    Column("request_id", Text, primary_key=True),
    Column("journal", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

# Journal lines that could not be booked, kept for a person to look at.
set_aside = Table(
    "set_aside",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("journal", Text, nullable=False),
    Column("found_at", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("line", LargeBinary, nullable=False),
)
