"""The state of the traffic, for metrics and the console. Times are seconds from now."""

from collections.abc import Iterable
from dataclasses import dataclass

from gateway.config.policy import Policy
from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, HealthState
from gateway.state.limits.circuit_breaker import CircuitBreaker
from gateway.state.limits.rate_limits import LimitKind, RateLimit, named_limits
from gateway.state.limits.store import LimitStore
from gateway.state.limits.targets import TargetState


@dataclass(frozen=True, slots=True)
class AdmissionStatus:
    """What one worker knows without asking Redis."""

    redis_up: bool | None  # None: the policy has no `state`
    workers: int
    queued_calls: int
    queued_bytes: int


@dataclass(frozen=True, slots=True)
class LimitUse:
    provider: str
    model: str | None  # None: the provider's own limit
    kind: LimitKind
    limit: int
    learned: bool
    used: float  # over `capacity` when there is a debt
    capacity: float


@dataclass(frozen=True, slots=True)
class TargetHealth:
    provider: str
    model: str
    failures: int  # in a row, on this worker
    circuit_open: bool
    next_probe: float | None  # of the circuit
    paused_for: float
    open_only_for: tuple[str, ...] = ()  # the tenants whose circuits are open, unless everyone's is


@dataclass(frozen=True, slots=True)
class AdmissionSnapshot:
    status: AdmissionStatus
    limits: list[LimitUse]
    targets: list[TargetHealth]


async def take_snapshot(
    status: AdmissionStatus,
    policy: Policy,
    known_routes: Iterable[TargetState],
    store: LimitStore,
    breaker: CircuitBreaker,
    clock: Clock,
) -> AdmissionSnapshot:
    routes = list(known_routes)
    gates: dict[str, tuple[str, str | None, RateLimit]] = {}
    for name, provider in policy.providers.items():
        gates |= {gate.key: (name, None, gate) for gate in named_limits("provider", name, provider.limits)}
    for route in routes:
        for group in route.gates.values():
            gates |= {gate.key: (route.provider, route.model, gate) for gate in group if gate.scope == route.scope}
    uses, healths = await store.read([gate for _, _, gate in gates.values()], [route.scope for route in routes])
    now = clock.now()
    limits = [
        LimitUse(provider, model, gate.kind, gate.limit, gate.learned, used, gate.capacity)
        for (provider, model, gate), used in zip(gates.values(), uses, strict=True)
    ]
    targets = []
    for route, found in zip(routes, healths, strict=True):
        health = found or HealthState()
        circuits, failures = health.circuits, breaker.failures_in_a_row(route.scope)
        next_probe = max(0, min(circuits.values()) - now) if circuits else None
        paused_for = max(0, health.paused_until - now)
        tenants = () if EVERYONE in circuits else tuple(sorted(circuits))
        targets.append(
            TargetHealth(route.provider, route.model, failures, bool(circuits), next_probe, paused_for, tenants)
        )
    return AdmissionSnapshot(status, limits, targets)
