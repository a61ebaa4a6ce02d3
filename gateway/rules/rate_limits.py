"""The token bucket, and what a provider's response headers say about its per-minute limits.

gateway/state/redis/limits.lua does the bucket's sums in Redis, so change the two together.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from gateway.rules.retries import parse_duration

RateKind: TypeAlias = Literal["rpm", "tpm", "input_tpm", "output_tpm"]

# For each kind, the headers that give the limit and what remains of it. OpenAI's third header gives the time until the
# limit has refilled.
_OPENAI: tuple[tuple[RateKind, str, str, str], ...] = (
    ("rpm", "x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"),
    ("tpm", "x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"),
)
_ANTHROPIC: tuple[tuple[RateKind, str, str], ...] = (
    ("rpm", "anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining"),
    ("input_tpm", "anthropic-ratelimit-input-tokens-limit", "anthropic-ratelimit-input-tokens-remaining"),
    ("output_tpm", "anthropic-ratelimit-output-tokens-limit", "anthropic-ratelimit-output-tokens-remaining"),
    ("tpm", "anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining"),
)
_QUOTA_HEADERS = frozenset(name for _, *names in (*_OPENAI, *_ANTHROPIC) for name in names)
# A limit whose window seems longer than this many seconds is not per minute. The margin is wide, because a provider may
# round its reset time up, or give the end of a fixed window.
_LONGEST_WINDOW = 3600
_ROUNDING = 1e-6  # A smaller shortfall is an error of floating-point arithmetic.


class TokenBucket(Struct, gc=False):
    """A token bucket that counts what is used and not what is left, so that a changed limit needs no conversion."""

    used: float
    since: float  # the time from which it refills, which can be in the future
    rate: float  # per second

    def refill(self, rate: float, now: float) -> None:
        """Refill up to now, and adopt `rate`. A bucket that had filled at the old rate stays full at a lower one."""
        if (elapsed := now - self.since) > 0:
            left = self.used - elapsed * rate
            self.used = left if left > 0 and self.used > elapsed * self.rate else 0.0
            self.since = now
        self.rate = rate

    def wait_for(self, cost: float, capacity: float, now: float) -> float:
        """Return the seconds until the cost fits. A cost over the capacity needs a full bucket, and leaves a debt."""
        shortfall = self.used + min(cost, capacity) - capacity
        return self.since - now + shortfall / self.rate if shortfall > _ROUNDING else 0

    def take(self, cost: float, lag: float, now: float) -> None:
        """Take the cost. If the bucket was idle, it starts to refill `lag` seconds late."""
        if self.used == 0:
            self.since = now + lag
        self.used += cost

    def idle_at(self) -> float:
        """Return when the bucket will be full again."""
        return self.since + self.used / self.rate


class ReportedQuota(NamedTuple):
    """One limit in a provider's headers. None stands for a figure that the headers do not give."""

    kind: RateKind
    limit: int | None
    remaining: int | None


def read_quotas(headers: Mapping[str, str]) -> list[ReportedQuota]:
    """Return the per-minute limits in OpenAI's or Anthropic's headers. Junk and negative values count as absent."""
    quotas: list[ReportedQuota] = []
    if _QUOTA_HEADERS.isdisjoint(headers):
        return quotas
    for kind, limit_name, remaining_name, reset_name in _OPENAI:
        quota = _quota(kind, headers.get(limit_name), headers.get(remaining_name))
        if quota and not _is_daily(quota, headers.get(reset_name, "").strip()):
            quotas.append(quota)
    if quotas:
        return quotas
    for kind, limit_name, remaining_name in _ANTHROPIC:
        # Beside separate input and output limits, `tokens` only repeats them.
        if kind == "tpm" and any(quota.kind != "rpm" for quota in quotas):
            break
        if quota := _quota(kind, headers.get(limit_name), headers.get(remaining_name)):
            quotas.append(quota)
    return quotas


def _quota(kind: RateKind, limit: str | None, remaining: str | None) -> ReportedQuota | None:
    quota = ReportedQuota(kind, _count(limit) or None, _count(remaining))
    # A limit of 0 is a placeholder, and so is the 0 that remains of it.
    return quota if quota.limit or (quota.remaining is not None and _count(limit) != 0) else None


def _count(text: str | None) -> int | None:
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 12 else None


def _is_daily(quota: ReportedQuota, reset: str) -> bool:
    """Return whether the used part refills so slowly that the limit must be daily, as Groq's are under these names."""
    if quota.limit is None or quota.remaining is None or quota.remaining >= quota.limit:
        return False
    seconds = parse_duration(reset)
    # A small whole number of seconds may have been rounded up, which would make the window look too long.
    if seconds is None or (reset.isdigit() and seconds <= 60):
        return False
    return seconds * quota.limit / (quota.limit - quota.remaining) > _LONGEST_WINDOW
