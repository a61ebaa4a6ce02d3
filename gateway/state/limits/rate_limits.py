"""A gate is one limit of one scope: a user, a tenant, a target or a provider."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias
from urllib.parse import quote

from gateway.config.policy import Limits, Tenant
from gateway.model.record import LimitId
from gateway.rules.rate_limits import RateKind

LimitKind: TypeAlias = RateKind | Literal["concurrency"]
LimitLevel: TypeAlias = Literal["user", "tenant", "target", "provider"]
KINDS: tuple[LimitKind, ...] = ("rpm", "tpm", "input_tpm", "output_tpm", "concurrency")

# The first calls of a burst open connections, so they reach the provider late and its bucket starts to refill later
# than ours. Without this allowance the calls that follow them would arrive too soon.
CONNECTING_SECONDS = 0.25


@dataclass(frozen=True, slots=True, eq=False)
class RateLimit:
    key: str
    scope: str
    owner: str  # such as "provider openai"
    id: LimitId
    kind: LimitKind
    limit: int
    rate: float  # per second; 0 for concurrency slots
    capacity: float
    lag: float
    callers: bool  # a tenant's or a user's
    counts_input: bool
    counts_output: bool
    text: str  # as admission.lua takes it
    learned: bool = False  # from the provider's headers
    overruled: "RateLimit | None" = None  # the target's own, higher limit, whose bucket this one has taken over

    @property
    def description(self) -> str:
        unit = "concurrent calls" if self.kind == "concurrency" else self.kind
        return f"the {self.limit} {unit} of {self.owner}"


def make_limit(
    level: LimitLevel, scope: str, owner: str, label: str, kind: LimitKind, limits: Limits, provider: str
) -> RateLimit:
    limit: int = getattr(limits, kind)
    callers = level in ("user", "tenant")
    rate, capacity, lag = 0.0, float(limit), 0.0
    if kind != "concurrency":
        rate = limit / 60
        capacity = max(1, limit * (limits.burst if kind == "rpm" else limits.token_burst) / 60)
    if kind == "rpm" and not callers:
        # A bucket that holds one call is unused before every call, and would lose the lag each time.
        lag = min(CONNECTING_SECONDS, (capacity - 1) / rate)
    counts = kind in ("tpm", "input_tpm"), kind in ("tpm", "output_tpm")
    text = f"{scope} {kind} {rate} {capacity} {lag}"
    return RateLimit(
        f"{scope}:{kind}",
        scope,
        owner,
        LimitId(f"{label} {kind}", level, kind, provider),
        kind,
        limit,
        rate,
        capacity,
        lag,
        callers,
        *counts,
        text,
    )


def make_limits(
    level: LimitLevel, scope: str, owner: str, label: str, limits: Limits, provider: str = ""
) -> tuple[RateLimit, ...]:
    return tuple(
        make_limit(level, scope, owner, label, kind, limits, provider) for kind in KINDS if getattr(limits, kind)
    )


def named_limits(level: LimitLevel, name: str, limits: Limits) -> tuple[RateLimit, ...]:
    owner = f"{level} {name}"
    return make_limits(level, f"{level}:{key_part(name)}", owner, owner, limits, name if level == "provider" else "")


def limits_of_user(tenant: str, user: str | None, limits: Limits) -> tuple[RateLimit, ...]:
    """Calls that name no user share one allowance, or leaving the name out would be a way round the limit."""
    return _limits_of_user(tenant, digest(user) if user else "", limits)


@lru_cache(maxsize=4096)
def _limits_of_user(tenant: str, user_digest: str, limits: Limits) -> tuple[RateLimit, ...]:
    owner = label = f"each user of tenant {tenant}"
    if not user_digest:
        owner = f"tenant {tenant}'s calls that name no user, which all share one user's allowance"
        label = f"unnamed users of tenant {tenant}"
    return make_limits("user", f"user:{key_part(tenant)}:{user_digest}", owner, label, limits)


class TenantLimits:
    """What a tenant's limits come to, worked out once."""

    __slots__ = ("gates", "has_slots", "limits_users", "tenant")

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant
        self.gates = named_limits("tenant", tenant.name, tenant.limits)
        self.limits_users = any(getattr(tenant.user_limits, kind) for kind in KINDS)
        self.has_slots = bool(tenant.limits.concurrency or tenant.user_limits.concurrency)


def key_part(name: str) -> str:
    """Short, ASCII and free of colons and braces, whatever a caller sent."""
    return quote(name, errors="surrogatepass") if len(name) <= 128 else "#" + digest(name)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
