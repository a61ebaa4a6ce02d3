"""A call as a prompt's report and its guard see it."""

from typing import NamedTuple

from gateway.model.money import Money

# A refusal counts, since a version can cause one: by a variable that callers do not send, or a model with no room.
FAILURES = frozenset({"error", "timeout", "refused"})


class Observation(NamedTuple):
    version: str
    user: str  # for a call with none, its rollout bucket or its request id
    outcome: str
    duration_ms: float | None
    cost: Money
    vote: bool | None = None  # True: thumbs up
    first_token_ms: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    finish_reason: str | None = None
    cache: str | None = None
    tags: str | None = None  # a JSON object
    started_at: int = 0  # milliseconds since the epoch


def is_evidence(assigned: bool, cache: str | None, outcome: str) -> bool:
    """Whether the guard counts it. Who asks for a version is no random sample, and a hit says nothing about one."""
    return assigned and cache != "hit" and outcome != "lost"
