"""Token buckets. state/redis/admission.lua does the same sums in Redis, so change the two together.

What a provider's response headers say about its per-minute limits.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from gateway.rules.retries import parse_duration

_ROUNDING = 1e-6


class TokenBucket(Struct, gc=False):
    """Counts what is used, not what is left, so that a changed limit needs no conversion."""

    used: float
    since: float  # refilling starts here, which can be in the future
    rate: float  # per second

    def refill(self, rate: float, now: float) -> None:
        """A lowered rate does not bring back what had drained at the old one."""
        if (elapsed := now - self.since) > 0:
            left = self.used - elapsed * rate
            self.used = left if left > 0 and self.used > elapsed * self.rate else 0.0
            self.since = now
        self.rate = rate

    def wait_for(self, cost: float, capacity: float, now: float) -> float:
        """A cost over the capacity needs the whole bucket, and leaves a debt."""
        shortfall = self.used + min(cost, capacity) - capacity
        return self.since - now + shortfall / self.rate if shortfall > _ROUNDING else 0

    def take(self, cost: float, lag: float, now: float) -> None:
        """An unused bucket starts to refill `lag` seconds late."""
        if self.used == 0:
            self.since = now + lag
        self.used += cost

    def unused_at(self) -> float:
        return self.since + self.used / self.rate


RateKind: TypeAlias = Literal["rpm", "tpm", "input_tpm", "output_tpm"]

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
_NAMES = frozenset(name for row in (*_OPENAI, *_ANTHROPIC) for name in row[1:])
# Well over a minute, since a reset can be rounded up to a second or be the end of a fixed window.
_LONGEST_WINDOW = 3600


class ReportedQuota(NamedTuple):
    kind: RateKind
    limit: int | None
    remaining: int | None


def read_quotas(headers: Mapping[str, str]) -> list[ReportedQuota]:
    """Junk and negative values count as absent."""
    quotas: list[ReportedQuota] = []
    if _NAMES.isdisjoint(headers):
        return quotas
    for kind, limit_name, remaining_name, reset_name in _OPENAI:
        if (quota := _quota(kind, headers.get(limit_name), headers.get(remaining_name))) and not _is_daily(
            quota, headers.get(reset_name, "")
        ):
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
    if limit is None and remaining is None:
        return None
    quota = ReportedQuota(kind, _count(limit) or None, _count(remaining))
    # A limit of 0 is a placeholder, and so is the 0 that remains of it.
    return quota if quota.limit or (quota.remaining is not None and _count(limit) != 0) else None


def _count(text: str | None) -> int | None:
    text = (text or "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 12 else None


def _is_daily(quota: ReportedQuota, reset: str) -> bool:
    """Groq counts requests by the day under the same names. The time that the used part takes to refill shows it."""
    if quota.limit is None or quota.remaining is None or quota.remaining >= quota.limit:
        return False
    seconds = parse_duration(reset.strip())
    # Whole bare seconds are too coarse to divide by.
    if seconds is None or (reset.strip().isdigit() and seconds <= 60):
        return False
    return seconds * quota.limit / (quota.limit - quota.remaining) > _LONGEST_WINDOW
