"""The circuit breaker. Each worker judges targets by its own attempts, and all share the circuits that it opens."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, Ending, Probe
from gateway.rules.outages import FailureRates, StallDetector, Unanswered
from gateway.state.asks import Grant
from gateway.state.claims import Claim, Store
from gateway.state.routes import MOST_ROUTES

COOL_DOWN = 60  # seconds between the probes of a target that is out of quota
_STALL_CHECK_EVERY = 0.5


class TargetCondition(NamedTuple):
    """How a target looks to one tenant on this worker."""

    failure_rate: float
    last_tried: float


@dataclass(slots=True)
class _Evidence:
    failures: FailureRates = field(default_factory=FailureRates)
    stalls: StallDetector = field(default_factory=StallDetector)
    stalled_for: list[str] = field(default_factory=list)
    next_stall_check: float = 0
    last_tried: float = 0


class CircuitBreaker:
    """Opens a target's circuit when it fails or falls silent. Targets are known by their scopes in the store."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._targets: OrderedDict[str, _Evidence] = OrderedDict()

    def condition(self, scope: str, tenant: str) -> TargetCondition:
        evidence = self._evidence(scope)
        return TargetCondition(evidence.failures.rate(tenant, self._now()), evidence.last_tried)

    def is_open(self, scope: str, tenant: str) -> bool:
        return self._circuit_of(scope, tenant) is not None

    def failures_in_a_row(self, scope: str) -> int:
        evidence = self._targets.get(scope)
        return evidence.failures.streak if evidence else 0

    def check_for_stall(self, claim: Claim) -> None:
        """Open the circuit if the target has stopped answering. Call this before each admission."""
        evidence, now = self._evidence(claim.route), self._now()
        if now < evidence.next_stall_check:
            return
        evidence.next_stall_check = now + _STALL_CHECK_EVERY
        if not all(self.is_open(claim.route, who) for who in evidence.stalled_for):
            evidence.stalls.forget_unanswered()  # Another worker's probe has been answered since.
        evidence.stalled_for = evidence.stalls.stalled_for(now, is_known=bool(evidence.stalled_for))
        for who in evidence.stalled_for:
            # A probe that cannot be cut short would hold its caller, and those that are waiting test the target too.
            spare_probes = evidence.stalls.is_waiting and evidence.stalls.probe_timeout(True, now) is None
            if spare_probes or not self.is_open(claim.route, who):
                self._store.open_circuit(claim.route, who, claim.circuit.probe_every)

    def note_sent(self, grant: Grant) -> None:
        claim, evidence = grant.claim, self._evidence(grant.claim.route)
        evidence.last_tried = grant.granted_at
        grant.unanswered = Unanswered(claim.tenant, grant.ask.is_stream, grant.granted_at)
        evidence.stalls.note_sent(grant.unanswered)
        if claim.probe & Probe.CIRCUIT and evidence.stalled_for and not claim.is_last_resort:
            grant.probe_timeout = evidence.stalls.probe_timeout(grant.ask.is_stream, grant.granted_at)

    def note_answer(self, grant: Grant) -> None:
        """Note the attempt's first content, which passes a probe and may end a stall."""
        claim, attempt = grant.claim, grant.unanswered
        if claim.probe & Probe.CIRCUIT:
            self._store.pass_probe(claim.route, claim.tenant, int(Probe.CIRCUIT))
            claim.probe &= ~int(Probe.CIRCUIT)  # The end of a long stream must not close a later circuit.
        if attempt is None:
            return
        evidence, now = self._evidence(claim.route), self._now()
        grant.unanswered = None
        evidence.stalls.note_answer(attempt, now)
        if stalled := evidence.stalled_for:
            evidence.stalled_for = evidence.stalls.stalled_for(now, is_known=False)
            for who in () if evidence.stalled_for else stalled:
                self._store.pass_probe(claim.route, who, int(Probe.CIRCUIT))

    def note_end(self, grant: Grant, ending: Ending) -> None:
        claim, evidence, now = grant.claim, self._evidence(grant.claim.route), self._now()
        if ending == "ok":
            self.note_answer(grant)
            evidence.failures.add_success(claim.tenant, now)
            return
        if grant.unanswered:
            evidence.stalls.note_end(grant.unanswered, ending, now)
        if ending in ("neutral", "unsent"):
            return
        tenant = EVERYONE if ending in ("unreachable", "exhausted") else claim.tenant
        evidence.failures.add_failure(tenant, now)
        if ending == "exhausted":
            self._store.open_circuit(claim.route, EVERYONE, max(COOL_DOWN, claim.circuit.probe_every))
            return
        for who in dict.fromkeys((EVERYONE, tenant)):
            circuit = self._circuit_of(claim.route, who)
            # While the common circuit is open, only a tenant that has wasted its probe needs one of its own.
            is_news = circuit is None or (circuit != who and claim.probe & Probe.CIRCUIT and not claim.is_last_resort)
            if is_news and evidence.failures.is_down_for(who, claim.circuit.failures, throttled=ending == "throttled"):
                self._store.open_circuit(claim.route, who, claim.circuit.probe_every)

    def clear(self, scope: str) -> None:
        """Close the target's circuits, and forget what opened them."""
        self._targets.pop(scope, None)
        self._store.clear_circuit(scope)

    def _circuit_of(self, scope: str, tenant: str) -> str | None:
        health = self._store.health(scope)
        return health.circuit_of(tenant) if health else None

    def _evidence(self, scope: str) -> _Evidence:
        if evidence := self._targets.get(scope):
            self._targets.move_to_end(scope)
            return evidence
        if len(self._targets) >= MOST_ROUTES:
            self._targets.popitem(last=False)
        return self._targets.setdefault(scope, _Evidence())
