"""What a report says about one version's calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.model.money import Money
from gateway.model.observation import FAILURES, Observation
from gateway.rules.statistics import Estimate, Tally, mean_estimate, nearest_rank, quantile_estimate, rate_estimate

# As each API and provider spells them.
_TRUNCATED = {"length", "max_tokens", "max_output_tokens", "MAX_TOKENS", "model_context_window_exceeded"}
_STOPPED = {"stop", "stop_sequence", "end_turn", "completed", "STOP"}

_Values = Callable[[list[Observation]], list[float]]  # of one user's calls

_RATES: dict[str, _Values] = {
    "error_rate": lambda calls: [call.outcome in FAILURES for call in calls],
    "truncation_rate": lambda calls: [call.finish_reason in _TRUNCATED for call in calls if call.outcome == "ok"],
    "stop_rate": lambda calls: [call.finish_reason in _STOPPED for call in calls if call.outcome == "ok"],
    "cache_hit_rate": lambda calls: [call.cache == "hit" for call in calls],
    "rated_rate": lambda calls: [call.vote is not None for call in calls],
    "negative_feedback_rate": lambda calls: [not call.vote for call in calls if call.vote is not None],
}
_MEANS: dict[str, _Values] = {
    "input_tokens_per_call": lambda calls: [call.input_tokens for call in calls],
    "output_tokens_per_call": lambda calls: [call.output_tokens for call in calls],
    "cost_per_call": lambda calls: [call.cost for call in calls],
}
MEASURES = ("p50_ms", "p95_ms", "first_token_p50_ms", "first_token_p95_ms", *_RATES, *_MEANS)


@dataclass(frozen=True, slots=True)
class Figure:
    value: float
    users: int
    estimate: Estimate | None  # None: one user says nothing about how users vary


@dataclass(frozen=True, slots=True)
class Figures:
    requests: int
    users: int
    cost: Money
    span: tuple[int, int] | None  # when the first and the last call began
    measures: dict[str, Figure]  # those for which there are calls


def figures_of(calls: Sequence[Observation]) -> Figures:
    users: dict[tuple[str, str], list[Observation]] = {}
    for call in calls:
        users.setdefault((call.tenant, call.user), []).append(call)
    measures = {}
    for name, read in (_RATES | _MEANS).items():
        tallies: list[Tally] = [(sum(values), len(values)) for values in map(read, users.values()) if values]
        if len(tallies) > 1:
            estimate = (rate_estimate if name in _RATES else mean_estimate)(tallies)
            measures[name] = Figure(estimate.value, len(tallies), estimate)
        elif tallies:
            measures[name] = Figure(tallies[0][0] / tallies[0][1], 1, None)
    named = [(f"{call.tenant}\0{call.user}", call) for call in calls]
    measures |= _percentiles("", [(user, c.duration_ms) for user, c in named if c.duration_ms is not None])
    measures |= _percentiles(
        "first_token_", [(user, c.first_token_ms) for user, c in named if c.first_token_ms is not None]
    )
    times = [call.started_at for call in calls]
    span = (min(times), max(times)) if times else None
    return Figures(len(calls), len(users), sum(call.cost for call in calls), span, measures)


def _percentiles(prefix: str, values: list[tuple[str, float]]) -> dict[str, Figure]:
    ordered, users = sorted([value for _, value in values]), len({user for user, _ in values})
    return {
        f"{prefix}{name}": Figure(
            nearest_rank(ordered, share), users, quantile_estimate(values, ordered, share) if users > 1 else None
        )
        for name, share in (("p50_ms", 0.5), ("p95_ms", 0.95))
        if values
    }
