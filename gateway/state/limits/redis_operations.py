"""Claims as admission.lua takes them, and its replies."""

from typing import Any

from gateway.rules.health import HealthSignal, HealthState
from gateway.state.limits.store import Blocker, LimitAmounts, Reservation
from gateway.state.redis.batcher import Operation

LEASE_TTL = 20


def admit(claim: Reservation) -> Operation:
    circuit = (claim.tenant, claim.is_last_resort, claim.circuit.probe_every)
    return ("admit", claim.lease, LEASE_TTL, claim.route, *circuit, _flat(claim.costs))


def read_admit(reply: Any, claim: Reservation, now: float) -> tuple[Blocker | None, int, HealthState | None]:
    """Gives the block, if any, then the probe and the route's health."""
    if reply == 0:
        return None, 0, None
    health = read_health(reply.get("health"), now)
    if "reason" not in reply:
        return None, reply["probe"], health
    gate = claim.costs[reply["gate"] - 1][0] if "gate" in reply else None
    return Blocker(reply["reason"], reply["wait"], reply.get("retry_after"), gate), 0, health


def settle(claim: Reservation, corrections: LimitAmounts, ending: HealthSignal) -> Operation:
    verdict = (claim.route, claim.tenant, ending, claim.probe)
    return ("settle", claim.lease, _slots(claim), _flat(corrections), *verdict)


def release(claim: Reservation) -> Operation | None:
    """The part of settling that is safe to repeat."""
    return ("release", claim.lease, slots) if (slots := _slots(claim)) else None


def renew(claim: Reservation) -> Operation:
    return ("renew", claim.lease, LEASE_TTL, _slots(claim))


def tighten(remaining: LimitAmounts) -> Operation:
    return ("tighten", [(gate.key, gate.rate, gate.capacity - left) for gate, left in remaining])


def read_health(fields: Any, now: float) -> HealthState | None:
    """Moves the moments from Redis's clock to this worker's."""
    if not fields:
        return None
    shift = now - fields["now"]
    circuits = {who: probe_at + shift for who, probe_at in dict(fields["circuits"]).items()}
    moments = (fields["paused_until"], fields["pause_probe_at"])
    return HealthState(circuits, *(moment + shift if moment else 0 for moment in moments))


def _slots(claim: Reservation) -> list[str]:
    return [gate.text for gate, _ in claim.costs if not gate.rate]


def _flat(amounts: LimitAmounts) -> list[str | float]:
    flat: list[str | float] = []
    for gate, amount in amounts:
        flat += gate.text, amount
    return flat
