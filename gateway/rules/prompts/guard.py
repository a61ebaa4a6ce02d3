"""Decides whether a candidate is worse than the stable version beyond doubt.

The rollout's hash draws users by lot. So, if the versions are alike, whatever happened (an outage, a user with a
broken script) was as likely to happen to a user of either. The test asks how often a lot would be this unkind to the
candidate, after the stable version has been made worse by the tolerance. Each look may be wrong with a small chance,
and these chances sum to FALSE_ALARMS over all measures, all candidates and all time.

A tenant chooses its own users, requests and votes, so its calls alone can only condemn a version for that tenant
(`judge`). A verdict for everyone needs several tenants (`judge_pooled`, `is_widespread`).
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from gateway.model.observation import BUCKET_USER, FAILURES, VERSION_REFUSALS, Observation
from gateway.model.version import GuardTolerances, VersionContent
from gateway.rules.prompts.statistics import Tally, chance_of_excess, mean_and_error

FALSE_ALARMS = 0.004
LEAST_USERS = 30
MOST_WEIGHT = 5  # however many calls a user makes, they weigh as much as this many

LEAST_NEWS = 40  # between two looks
POOLED_CALLS = 20_000  # of each version, which the tenants of a pooled look share equally

_LEAST_SLOWDOWN_MS = 50  # a busy machine delays calls by less, whatever their version
_HALF_SPENT_AT = 400
_TENANTS_LEFT_OUT = 5  # in turn, the most influential first; a pooled verdict must stand without each
# The lot assumes that both versions vary alike. This second hurdle is for a candidate that only varies more.
_LEAST_STANDARD_ERRORS = 2.5

_Users: TypeAlias = list[list[float]]  # each user's values
_NamedUsers: TypeAlias = Mapping[str, list[float]]
_Pool: TypeAlias = Mapping[str, tuple[_NamedUsers, _NamedUsers]]  # by tenant: the candidate's and the stable version's


@dataclass(frozen=True, slots=True)
class GuardSchedule:
    """Progress is counted in the candidate's calls and votes, as `news_in` weighs them."""

    seen: int  # up to the last look
    news: int  # since then

    @property
    def is_due(self) -> bool:
        return self.news >= min(max(LEAST_NEWS, self.seen // 8), 1000)

    @property
    def allowance(self) -> float:
        """Its share of the false alarms. However many looks there are, the shares sum to less than 1."""
        before, after = self.seen, self.seen + self.news
        return after / (after + _HALF_SPENT_AT) - before / (before + _HALF_SPENT_AT)


@dataclass(frozen=True, slots=True)
class Regression:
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
    tenants: int = 1


def capped_sample_count(counts_by_user: Iterable[int]) -> int:
    """Capped, so that one user cannot use up the looks."""
    return sum(min(count, MOST_WEIGHT) for count in counts_by_user)


def pooled_sample_count(news_by_tenant: Sequence[int]) -> int:
    """Leaves out the busiest tenant's, so that one tenant cannot use up the pooled looks."""
    return sum(news_by_tenant) - max(news_by_tenant, default=0)


def calls_per_tenant(tenants: int, calls: int = POOLED_CALLS) -> int:
    """How many of each tenant's latest calls of a version a pooled look covers, out of about `calls` in all."""
    return min(max(calls // max(tenants, 1), 4), 5000)


def refusals_that_count(candidate: VersionContent, stable: VersionContent) -> frozenset[str]:
    """The codes of the refusals that a difference between these versions can cause. They count for both alike."""
    if candidate.model != stable.model:
        return VERSION_REFUSALS
    if candidate.fields != stable.fields:
        return frozenset({"invalid_request", "forbidden"})
    texts = [text for one in (candidate, stable) for text in (one.system or "", *(text for _, text in one.messages))]
    has_variables = any("{{" in text or "{%" in text for text in texts)
    shapes = [
        (bool(one.system), [role for role, _ in one.messages], one.parameters, one.stop) for one in (candidate, stable)
    ]
    return frozenset({"invalid_request"} if has_variables or shapes[0] != shapes[1] else ())


def judge(
    candidate: Sequence[Observation],
    stable: Sequence[Observation],
    guard: GuardTolerances,
    look: GuardSchedule,
    trials: int = 1,
) -> Regression | None:
    """Judges one tenant's calls, which are all evidence and of one span of time. `trials` share the allowance."""
    for measure, tolerance, threshold in _watched(guard, look, trials):
        ours, theirs = (list(_by_user(measure, calls).values()) for calls in (candidate, stable))
        if finding := _test(measure, ours, theirs, tolerance, threshold):
            return finding
    return None


def judge_pooled(
    candidate: Sequence[Observation],
    stable: Sequence[Observation],
    guard: GuardTolerances,
    look: GuardSchedule,
    trials: int = 1,
) -> Regression | None:
    """Judges many tenants' calls together, in such a way that no single tenant can cause a verdict or prevent one."""
    calls: dict[str, tuple[list[Observation], list[Observation]]] = defaultdict(lambda: ([], []))
    for side, version in enumerate((candidate, stable)):
        for call in version:
            calls[call.tenant][side].append(call)
    for measure, tolerance, threshold in _watched(guard, look, trials):
        users = ((name, (_by_user(measure, ours), _by_user(measure, theirs))) for name, (ours, theirs) in calls.items())
        pool = {name: sides for name, sides in users if any(sides)}
        if min(map(len, _merged(pool))) < LEAST_USERS:
            continue
        if finding := _test_across_tenants(measure, pool, tolerance, threshold / 2):
            return finding
        # One tenant may be masking the fault. Any of them could be picked here, so all share the other half.
        for masking in _possible_masks(_influences(measure, pool, tolerance)):
            if finding := _test_across_tenants(measure, _without(pool, masking), tolerance, threshold / 2 / len(pool)):
                return finding
    return None


def is_widespread(rolled_back: int, judged: int) -> bool:
    """Whether so many of the tenants that were judged alone have been rolled back that all should be.

    Two are enough among twenty. Among thousands, two could be false alarms.
    """
    return rolled_back >= max(2, judged / 10)


def _watched(guard: GuardTolerances, look: GuardSchedule, trials: int) -> list[tuple[str, float, float]]:
    """Each measure with its tolerance and its share of the false alarms."""
    watched = {name: tolerance for name in _VALUES if (tolerance := getattr(guard, name)) is not None}
    allowance = FALSE_ALARMS * look.allowance / trials
    return [(measure, tolerance, allowance / len(watched)) for measure, tolerance in watched.items()]


def _test(measure: str, ours: _Users, theirs: _Users, tolerance: float, threshold: float) -> Regression | None:
    if min(len(ours), len(theirs)) < LEAST_USERS:
        return None
    if (chance := _chance(*_with_tolerance(measure, ours, theirs, tolerance))) >= threshold:
        return None
    figure = _p95 if measure == "p95" else _mean
    sizes = len(ours), len(theirs), sum(map(len, ours)), sum(map(len, theirs))
    return Regression(measure, figure(ours), figure(theirs), tolerance, *sizes, chance, threshold)


def _test_across_tenants(measure: str, pool: _Pool, tolerance: float, threshold: float) -> Regression | None:
    """A finding that also stands without each of the tenants that do most to bring it about."""
    if not (finding := _test(measure, *_merged(pool), tolerance, threshold)):
        return None
    influences = _influences(measure, pool, tolerance)
    for tenant in sorted(pool, key=lambda name: influences[name].shift, reverse=True)[:_TENANTS_LEFT_OUT]:
        if not _test(measure, *_merged(_without(pool, tenant)), tolerance, threshold):
            return None
    return replace(finding, tenants=len(pool))


@dataclass(slots=True)
class _Influence:
    """What one tenant adds to a pooled comparison."""

    shift: float = 0  # to the difference between the candidate's mean and the stable version's
    variance: float = 0  # to that difference's variance
    share: float = 0  # of the candidate's weight plus that of the stable version's


def _influences(measure: str, pool: _Pool, tolerance: float) -> dict[str, _Influence]:
    influences = {tenant: _Influence() for tenant in pool}
    ours, theirs = ([user for users in pool.values() for user in users[side].values()] for side in (0, 1))
    for side, tallies in enumerate(_with_tolerance(measure, ours, theirs, tolerance)):
        mean, weight, start = mean_and_error(tallies)[0], sum(count for _, count in tallies), 0
        for tenant, users in pool.items():
            own, influence = tallies[start : start + len(users[side])], influences[tenant]
            start += len(own)
            excesses, own_weight = [total - mean * count for total, count in own], sum(count for _, count in own)
            # A side that is all one tenant's cannot be judged without it.
            rest = weight - own_weight
            influence.shift += (-1 if side else 1) * sum(excesses) / rest if rest else math.inf
            influence.variance += sum((excess / weight) ** 2 for excess in excesses)
            influence.share += own_weight / weight
    return influences


def _possible_masks(influences: Mapping[str, _Influence]) -> list[str]:
    """The tenants that most favour the candidate, add the most noise, and dilute the others most."""
    picks = (
        min(influences, key=lambda name: influences[name].shift),
        max(influences, key=lambda name: influences[name].variance),
        max(influences, key=lambda name: influences[name].share),
    )
    return list(dict.fromkeys(picks))


def _merged(pool: _Pool) -> tuple[_Users, _Users]:
    """Equal names in two tenants are two users. Equal buckets are one: the same first message is the same task."""
    sides: tuple[_Users, _Users] = [], []
    for side, merged in enumerate(sides):
        buckets: dict[str, list[float]] = defaultdict(list)
        for users in pool.values():
            for name, values in users[side].items():
                if name.startswith(BUCKET_USER):
                    buckets[name] += values
                else:
                    merged.append(values)
        merged.extend(buckets.values())
    return sides


def _without(pool: _Pool, tenant: str) -> _Pool:
    return {name: users for name, users in pool.items() if name != tenant}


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


def _by_user(measure: str, calls: Sequence[Observation]) -> _NamedUsers:
    users = defaultdict(list)
    for user, value in _VALUES[measure](calls):
        users[user].append(value)
    return users


def _with_tolerance(measure: str, ours: _Users, theirs: _Users, tolerance: float) -> tuple[list[Tally], list[Tally]]:
    """Two samples that would be alike if the candidate were worse by just the tolerance."""
    if measure == "p95":  # The candidate's is over the limit exactly if more of its calls are.
        usual = _p95(theirs)
        limit = usual + max(usual * tolerance, _LEAST_SLOWDOWN_MS)
        return _weighed(_over(ours, limit)), _weighed(_over(theirs, usual))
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
