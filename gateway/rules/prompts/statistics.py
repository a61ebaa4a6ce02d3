"""Estimates from calls that cluster by user. Each user, not each call, is taken to be independent of the others."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

Tally: TypeAlias = tuple[float, float]  # one user's sum, and the number of values in it

_Z = 1.96  # for 95%


class ConfidenceInterval(NamedTuple):
    value: float
    low: float
    high: float


def tallies(values: Iterable[tuple[str, float]]) -> list[Tally]:
    """From (user, value) pairs."""
    users: dict[str, Tally] = {}
    for user, value in values:
        total, count = users.get(user, (0, 0))
        users[user] = total + value, count + 1
    return list(users.values())


def mean_and_error(users: Sequence[Tally]) -> tuple[float, float]:
    """The mean per call and its standard error. Needs two users."""
    calls = sum([count for _, count in users])
    mean = sum([total for total, _ in users]) / calls
    squares = sum([(total - mean * count) ** 2 for total, count in users])
    return mean, math.sqrt(squares * len(users) / (len(users) - 1)) / calls


def nearest_rank(ordered: Sequence[float], share: float) -> float:
    return ordered[min(max(math.ceil(round(share * len(ordered), 9)), 1), len(ordered)) - 1]


def mean_estimate(users: Sequence[Tally]) -> ConfidenceInterval:
    mean, error = mean_and_error(users)
    return ConfidenceInterval(mean, mean - _critical(users) * error, mean + _critical(users) * error)


def rate_estimate(users: Sequence[Tally]) -> ConfidenceInterval:
    """Wilson's interval, on the number of independent calls that these are worth."""
    rate, error = mean_and_error(users)
    calls = sum([count for _, count in users])
    if error > 1e-12:
        worth = min(calls, rate * (1 - rate) / error**2)
    else:  # The data cannot say how alike one user's calls are, so assume that they are the same.
        worth = calls**2 / sum([count**2 for _, count in users])
    pull = _critical(users) ** 2 / worth
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return ConfidenceInterval(rate, max(0, min(rate, centre - reach)), min(1, max(rate, centre + reach)))


def quantile_estimate(
    values: Sequence[tuple[str, float]], ordered: Sequence[float], share: float
) -> ConfidenceInterval:
    """Woodruff's interval: that of the share of calls below the quantile, read back as values."""
    quantile = nearest_rank(ordered, share)
    below = rate_estimate(tallies([(user, value <= quantile) for user, value in values]))
    low, high = share - (below.value - below.low), share + (below.high - below.value)
    # Where nothing is above the quantile, the interval of the share has no width on that side.
    return ConfidenceInterval(
        quantile, nearest_rank(ordered, low), nearest_rank(ordered, high if below.value < 1 else 1)
    )


def weighted_sum(terms: Iterable[tuple[float, ConfidenceInterval]]) -> ConfidenceInterval:
    """Of independent estimates. Each side of the interval is combined by itself, so skew survives."""
    value = down = up = 0.0
    for weight, term in terms:
        ends = (weight * (term.low - term.value), weight * (term.high - term.value))
        value, down, up = value + weight * term.value, down + min(ends) ** 2, up + max(ends) ** 2
    return ConfidenceInterval(value, value - math.sqrt(down), value + math.sqrt(up))


def chance_of_excess(group: Sequence[Tally], others: Sequence[Tally]) -> float:
    """How likely a group with this share of the users, drawn by lot, is to exceed the common mean by as much.

    This is Chernoff's bound, which needs no bell curve: it holds for rare errors, long tails and few users.
    It lets the group's size vary, so for a given size it can fall a little short where every bad call is in the group.
    """
    everyone = [*group, *others]
    mean = sum(total for total, _ in everyone) / sum(count for _, count in everyone)
    scores = [total - mean * count for total, count in everyone]
    scale, share = max(map(abs, scores)), len(group) / len(everyone)
    if not scale or (excess := sum(scores[: len(group)]) / scale) <= 0:
        return 1
    distinct = Counter(score / scale for score in scores).items()

    def slope(tilt: float) -> float:
        return sum(n * score * share / (share + (1 - share) * math.exp(-tilt * score)) for score, n in distinct)

    # Every tilt gives a true bound. The best is where the tilted lot yields this excess on average.
    low, high = 1e-3, 500.0
    for _ in range(12):
        tilt = math.sqrt(low * high)
        low, high = (tilt, high) if slope(tilt) < excess else (low, tilt)
    spread = sum(n * math.log(1 - share + share * math.exp(tilt * score)) for score, n in distinct)
    return math.exp(min(0, spread - tilt * excess))


def _critical(users: Sequence[Tally]) -> float:
    """Close to Student's t."""
    return _Z + 2.5 / (len(users) - 1)
