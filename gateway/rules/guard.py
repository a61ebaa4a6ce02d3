"""Decides whether a candidate is worse than the stable version beyond doubt.

The rollout's hash draws users by lot. So, if the versions are alike, whatever happened (an outage, a user with a
broken script) was as likely to happen to a user of either. The test asks how often a lot would be this unkind to the
candidate, after the stable version has been made worse by the tolerance. Each look may be wrong with a small chance,
and these chances sum to FALSE_ALARMS over all measures, all candidates and all time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from gateway.model.observation import FAILURES, Observation
from gateway.model.version import Guard
from gateway.rules.statistics import Tally, chance_of_excess, mean_and_error

FALSE_ALARMS = 0.004
LEAST_USERS = 30
MOST_WEIGHT = 5  # however many calls a user makes, they weigh as much as this many

_HALF_SPENT_AT = 400
# The lot assumes that both versions vary alike. This second hurdle is for a candidate that only varies more.
_LEAST_STANDARD_ERRORS = 2.5

_Users: TypeAlias = list[list[float]]  # each user's values


@dataclass(frozen=True, slots=True)
class Look:
    """Progress is counted in the candidate's calls and votes, as `news_in` weighs them."""

    seen: int  # up to the last look
    news: int  # since then

    @property
    def is_due(self) -> bool:
        return self.news >= min(max(40, self.seen // 8), 1000)

    @property
    def allowance(self) -> float:
        """Its share of the false alarms. However many looks there are, the shares sum to less than 1."""
        before, after = self.seen, self.seen + self.news
        return after / (after + _HALF_SPENT_AT) - before / (before + _HALF_SPENT_AT)


@dataclass(frozen=True, slots=True)
class Finding:
    measure: str  # a field of Guard
    candidate: float
    stable: float
    tolerance: float
    candidate_users: int
    stable_users: int
    candidate_calls: int
    stable_calls: int
    chance: float  # of seeing this by luck
    threshold: float  # what the chance had to be under


def news_in(counts_by_user: Iterable[int]) -> int:
    """Capped, so that one user cannot use up the looks."""
    return sum(min(count, MOST_WEIGHT) for count in counts_by_user)


def refusals_may_hide_a_fault(calls: Sequence[Observation]) -> bool:
    """A tenant that is over its limits is refused under both versions, as fast as it can ask, and drowns the others."""
    return sum(call.outcome == "refused" for call in calls) > len(calls) / 10


def judge(
    candidate: Sequence[Observation], stable: Sequence[Observation], guard: Guard, look: Look, trials: int = 1
) -> Finding | None:
    """For calls of the same span of time that are all evidence. `trials` share the look's allowance."""
    watched = {name: tolerance for name in _VALUES if (tolerance := getattr(guard, name)) is not None}
    for measure, tolerance in watched.items():
        ours, theirs = _by_user(measure, candidate), _by_user(measure, stable)
        if min(len(ours), len(theirs)) < LEAST_USERS:
            continue
        threshold = FALSE_ALARMS * look.allowance / len(watched) / trials
        if (chance := _chance(*_with_tolerance(measure, ours, theirs, tolerance))) < threshold:
            figure = _p95 if measure == "p95" else _mean
            sizes = len(ours), len(theirs), sum(map(len, ours)), sum(map(len, theirs))
            return Finding(measure, figure(ours), figure(theirs), tolerance, *sizes, chance, threshold)
    return None


def _failures(calls: Sequence[Observation]) -> list[tuple[str, float]]:
    return [(call.user, call.outcome in FAILURES) for call in calls]


def _durations(calls: Sequence[Observation]) -> list[tuple[str, float]]:
    """A caller who gave up waited at least that long. Failures have their own measure, and are often fast."""
    return [(call.user, call.duration_ms or 0) for call in calls if call.outcome not in FAILURES]


def _costs(calls: Sequence[Observation]) -> list[tuple[str, float]]:
    """Of answers only, or a stable version that fails for free would make a sound candidate look dear."""
    return [(call.user, call.cost) for call in calls if call.outcome == "ok"]


def _thumbs_down(calls: Sequence[Observation]) -> list[tuple[str, float]]:
    return [(call.user, not call.vote) for call in calls if call.vote is not None]


_VALUES = {"error_rate": _failures, "p95": _durations, "cost": _costs, "negative_feedback": _thumbs_down}


def _by_user(measure: str, calls: Sequence[Observation]) -> _Users:
    users = defaultdict(list)
    for user, value in _VALUES[measure](calls):
        users[user].append(value)
    return list(users.values())


def _with_tolerance(measure: str, ours: _Users, theirs: _Users, tolerance: float) -> tuple[list[Tally], list[Tally]]:
    """Two samples that would be alike if the candidate were worse by just the tolerance."""
    if measure == "p95":  # The candidate's is over the limit exactly if more of its calls are.
        usual = _p95(theirs)
        return _weighed(_over(ours, usual * (1 + tolerance))), _weighed(_over(theirs, usual))
    if measure == "cost":
        return _weighed(_sums(ours)), _weighed((total * (1 + tolerance), count) for total, count in _sums(theirs))
    return _weighed(_sums(ours)), _weighed(_with_more_bad_calls(_sums(theirs), tolerance))


def _chance(ours: list[Tally], theirs: list[Tally]) -> float:
    (our_mean, our_error), (their_mean, their_error) = mean_and_error(ours), mean_and_error(theirs)
    # The last term keeps rounding from passing for a difference where nothing varies.
    if our_mean - their_mean <= _LEAST_STANDARD_ERRORS * math.hypot(our_error, their_error) + 1e-9 * their_mean:
        return 1
    return chance_of_excess(ours, theirs)


def _sums(users: _Users) -> list[Tally]:
    return [(sum(values), len(values)) for values in users]


def _over(users: _Users, limit: float) -> list[Tally]:
    return [(len([value for value in values if value > limit]), len(values)) for values in users]


def _with_more_bad_calls(users: list[Tally], share: float) -> Iterator[Tally]:
    """Whole calls, evenly spread, since a fraction on every user would lack the noise that real ones have."""
    owed = 0.0
    for bad, count in users:
        added, owed = divmod(owed + share * count, 1)
        yield bad + added, count


def _weighed(users: Iterable[Tally]) -> list[Tally]:
    return [(total, n) if n <= MOST_WEIGHT else (total * MOST_WEIGHT / n, MOST_WEIGHT) for total, n in users]


def _mean(users: _Users) -> float:
    return mean_and_error(_weighed(_sums(users)))[0]


def _p95(users: _Users) -> float:
    weighted = [(value, min(1, MOST_WEIGHT / len(values))) for values in users for value in values]
    weighted.sort(key=lambda pair: pair[0], reverse=True)
    above = 0.05 * sum(min(len(values), MOST_WEIGHT) for values in users) + 1e-9
    return next(value for value, weight in weighted if (above := above - weight) < 0)
