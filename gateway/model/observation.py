"""A call as a prompt's report and its guard see it."""

from typing import NamedTuple

from gateway.model.money import Money

BUCKET_USER = "bucket "  # with its number, stands in for the user of a call that names none
FAILURES = frozenset({"error", "timeout", "refused"})

# A version can cause these, by a variable that callers do not send or a model that they cannot use. Any other refusal
# comes from a budget, a limit or the gateway's own state.
VERSION_REFUSALS = frozenset({"invalid_request", "forbidden", "model_not_found", "no_target"})
# These can also end a call that has already reached a provider.
_GATEWAY_TROUBLES = frozenset({"draining", "state_unavailable", "ledger_unavailable"})


class Observation(NamedTuple):
    version: str
    user: str  # within its tenant; for a call with none, its rollout bucket or its request id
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
    tenant: str = ""
    error_code: str | None = None


def is_unrelated_failure(outcome: str, error_code: str | None) -> bool:
    """Whether the call failed for a reason that no version of a prompt is to blame for."""
    if outcome == "refused" and error_code:
        return error_code not in VERSION_REFUSALS
    return error_code in _GATEWAY_TROUBLES


def is_evidence(assigned: bool, cache: str | None, outcome: str, error_code: str | None = None) -> bool:
    """Whether the guard counts it. Who asks for a version is no random sample, and a hit says nothing about one."""
    return assigned and cache != "hit" and outcome != "lost" and not is_unrelated_failure(outcome, error_code)
