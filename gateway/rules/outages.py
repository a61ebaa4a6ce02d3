"""Decides from one worker's recent attempts whether a target is failing or has stopped answering.

Both are judged for each tenant, and then for everyone without the tenant that has fared worst. So one tenant's inputs
can open its own circuit, and nobody else's.
"""

import math
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass

from gateway.rules.health import EVERYONE, FORGET_AFTER, HealthSignal

HALF_LIFE = 10  # seconds, of an attempt's weight in a failure rate
FEWEST_FAILURES, FEWEST_IN_A_ROW = 10, 5
# A burst can draw many 429s at once from a sound target, so those must go on for longer.
FEWEST_THROTTLED, THROTTLED_FOR = 20, 10
# Moves to a target that fails less than this share need no retry budget: at any number of such targets, a call's
# attempts average less than 1.25. A failure or two some time ago say nothing about that share.
_UNRELIABLE_RATE, _UNRELIABLE_FAILURES = 0.2, 3
_MOST_TENANTS = 1000

SHORTEST_STALL = 20  # seconds of silence
SHORTEST_PROBE = 5
_LATENCIES = 200
_SLOWDOWN = 2  # A target that takes up to this many times as long as before has not stalled.
_ASSUMED_LATENCY = 60  # seconds, for a target that has never answered
_WHOLE_PROBE_EVERY = 60  # probes. One keeps its whole timeout, in case the target has come back slower than it was.
_STALL_CHANCE = 0.02  # that a sound target would keep these attempts waiting so long
_MOST_UNANSWERED, _MOST_UNANSWERED_OF_A_TENANT = 64, 8
_CANCELLED_COUNTS_FOR = 30


@dataclass(slots=True)
class _DecayingCounts:
    successes: float = 0
    failures: float = 0
    at: float = 0
    streak: int = 0  # failures since the last success
    streak_since: float = 0

    def weight_at(self, now: float) -> float:
        return float(0.5 ** ((now - self.at) / HALF_LIFE))

    def decay(self, now: float) -> None:
        weight = self.weight_at(now)
        self.successes *= weight
        self.failures *= weight
        if now - self.at > FORGET_AFTER:
            self.streak = 0
        self.at = now

    def add(self, now: float, *, failed: bool) -> None:
        self.decay(now)
        if failed:
            self.streak_since = self.streak_since if self.streak else now
            self.failures += 1
            self.streak += 1
        else:
            self.successes += 1
            self.streak = 0

    @property
    def rate(self) -> float:
        return self.failures / (self.failures + self.successes) if self.failures else 0


class FailureRates:
    """The successes and failures of one target, in which recent attempts weigh most."""

    def __init__(self) -> None:
        self._all = _DecayingCounts()
        self._tenants: OrderedDict[str, _DecayingCounts] = OrderedDict()
        self._worst = _DecayingCounts()  # the tenant's with the most failures
        self._streak_by_tenant: Counter[str] = Counter()
        self._longest_streak = 0  # of one tenant, within the streak of all

    @property
    def streak(self) -> int:
        return self._all.streak

    def add_success(self, tenant: str, now: float) -> None:
        self._all.add(now, failed=False)
        self._tally_of(tenant).add(now, failed=False)

    def add_failure(self, tenant: str, now: float) -> None:
        """The tenant is `EVERYONE` for a failure that no input can have caused."""
        self._all.add(now, failed=True)
        if self._all.streak == 1:
            self._streak_by_tenant.clear()
            self._longest_streak = 0
        if tenant == EVERYONE:
            return
        (own := self._tally_of(tenant)).add(now, failed=True)
        if own.failures >= self._worst_failures():
            self._worst = own
        self._streak_by_tenant[tenant] += 1
        self._longest_streak = max(self._longest_streak, self._streak_by_tenant[tenant])

    def rate(self, tenant: str, now: float) -> float:
        """Return the share of this tenant's next attempts that can be expected to fail."""
        tallies = (self._tally_for(who) for who in (tenant, EVERYONE))
        return max((tally.rate for tally in tallies if now - tally.at <= FORGET_AFTER), default=0)

    def is_unreliable(self, tenant: str, now: float) -> bool:
        """Return whether so many attempts are failing now that falling back to this target counts as a retry."""
        return any(
            tally.rate >= _UNRELIABLE_RATE and tally.failures * tally.weight_at(now) >= _UNRELIABLE_FAILURES
            for tally in map(self._tally_for, (tenant, EVERYONE))
        )

    def is_down_for(self, who: str, in_a_row: int | None, *, throttled: bool) -> bool:
        """Return whether the failure just added should open a circuit. `in_a_row` is the policy's own rule."""
        tally = self._tally_for(who)
        if throttled:
            lasted = tally.at - tally.streak_since
            return tally.streak >= max(FEWEST_THROTTLED, in_a_row or 0) and lasted >= THROTTLED_FOR
        if in_a_row:
            return tally.streak >= in_a_row
        # When calls are few and far between, the weights never add up, and only the streak shows an outage.
        return tally.rate >= 0.5 and (tally.failures >= FEWEST_FAILURES or tally.streak >= FEWEST_IN_A_ROW)

    def _tally_for(self, who: str) -> _DecayingCounts:
        if who != EVERYONE:
            return self._tenants.get(who) or _DecayingCounts()
        total = self._all
        # The difference is rounded, or an error in the last digit would pass for a failure.
        failures = max(0, round(total.failures - self._worst_failures(), 6))
        return _DecayingCounts(
            total.successes, failures, total.at, total.streak - self._longest_streak, total.streak_since
        )

    def _worst_failures(self) -> float:
        return self._worst.failures * self._worst.weight_at(self._all.at)

    def _tally_of(self, tenant: str) -> _DecayingCounts:
        if tally := self._tenants.get(tenant):
            self._tenants.move_to_end(tenant)
            return tally
        if len(self._tenants) >= _MOST_TENANTS:
            self._tenants.popitem(last=False)
        return self._tenants.setdefault(tenant, _DecayingCounts())


@dataclass(slots=True, eq=False)
class UnansweredAttempt:
    """An attempt that has had neither content nor an error yet."""

    tenant: str
    is_stream: bool
    sent_at: float
    ended_at: float = math.inf
    counts_until: float = math.inf


class StallDetector:
    """Tells a target that has stopped answering from one that is slow, by how long its latest answers took."""

    def __init__(self) -> None:
        # To a stream's first content, and to the end of a whole reply.
        self._latencies = {is_stream: deque[float](maxlen=_LATENCIES) for is_stream in (True, False)}
        self._probes = 0  # since the last answer
        self._unanswered: deque[UnansweredAttempt] = deque()  # since the newest attempt that was answered, oldest first
        self._counts: Counter[str] = Counter()  # of those, by tenant

    def note_sent(self, attempt: UnansweredAttempt) -> None:
        """Watch the attempt if there is room, or if it can take the place of one of its tenant's that has ended."""
        if self._counts[attempt.tenant] >= _MOST_UNANSWERED_OF_A_TENANT or len(self._unanswered) >= _MOST_UNANSWERED:
            ended = [old for old in self._unanswered if old.tenant == attempt.tenant and old.ended_at < math.inf]
            if not ended or self.is_waiting:
                return
            self._remove(ended[-1])
        self._counts[attempt.tenant] += 1
        self._unanswered.append(attempt)

    def note_answer(self, attempt: UnansweredAttempt, now: float) -> None:
        self._latencies[attempt.is_stream].append(now - attempt.sent_at)
        self._probes = 0
        while self._unanswered and self._unanswered[0].sent_at <= attempt.sent_at:
            self._remove(self._unanswered[0])

    def note_end(self, attempt: UnansweredAttempt, ending: HealthSignal, now: float) -> None:
        """An attempt that timed out, or whose caller gave up waiting, still shows how long the silence was."""
        if attempt not in self._unanswered:
            return
        if ending == "timeout" or (ending == "neutral" and now - attempt.sent_at >= SHORTEST_PROBE):
            attempt.ended_at = now
            attempt.counts_until = now + (FORGET_AFTER if ending == "timeout" else _CANCELLED_COUNTS_FOR)
        else:
            self._remove(attempt)

    def forget_unanswered(self) -> None:
        self._unanswered.clear()
        self._counts.clear()

    def stalled_for(self, now: float, *, is_known: bool) -> list[str]:
        """Return the tenants for which the target has stopped answering, or only `EVERYONE`.

        A stall that `is_known` already does not end by its evidence growing old, but only by an answer.
        """
        if not is_known:
            for attempt in [attempt for attempt in self._unanswered if attempt.counts_until < now]:
                self._remove(attempt)
        if not self._unanswered or now - self._unanswered[0].sent_at < SHORTEST_STALL:
            return []
        chances: dict[str, float] = {}
        for attempt in self._unanswered:
            chances[attempt.tenant] = chances.get(attempt.tenant, 1) * self._chance_of(attempt, now)
        if math.prod(sorted(chances.values())[1:]) < _STALL_CHANCE:
            return [EVERYONE]
        return [tenant for tenant, chance in chances.items() if chance < _STALL_CHANCE]

    def start_probe(self, is_stream: bool) -> float | None:
        """Return how long a probe should wait for an answer, or None if it keeps its whole timeout."""
        self._probes += 1
        latencies = sorted(self._latencies_like(is_stream))
        if not latencies or self._probes % _WHOLE_PROBE_EVERY == 0:
            return None
        return max(SHORTEST_PROBE, _SLOWDOWN * latencies[len(latencies) * 9 // 10])

    @property
    def knows_latency(self) -> bool:
        return any(self._latencies.values())

    @property
    def is_waiting(self) -> bool:
        return any(attempt.ended_at == math.inf for attempt in self._unanswered)

    def _chance_of(self, attempt: UnansweredAttempt, now: float) -> float:
        """Estimate how often a sound attempt takes as long as this one has."""
        if (waited := min(now, attempt.ended_at) - attempt.sent_at) < SHORTEST_PROBE:
            return 1
        latencies = self._latencies_like(attempt.is_stream)
        chance = (sum(_SLOWDOWN * latency >= waited for latency in latencies) + 0.5) / (len(latencies) + 1)
        # Beyond the slowest answer, twice the wait is half as likely. So a few quick answers are enough to judge by.
        return chance * min(1, _SLOWDOWN * max(latencies, default=_ASSUMED_LATENCY) / waited)

    def _latencies_like(self, is_stream: bool) -> deque[float]:
        """A stream's first content comes no later than a whole reply would, so those can stand in."""
        return self._latencies[is_stream] or self._latencies[False]

    def _remove(self, attempt: UnansweredAttempt) -> None:
        self._unanswered.remove(attempt)
        self._counts[attempt.tenant] -= 1
        if not self._counts[attempt.tenant]:
            del self._counts[attempt.tenant]
