"""The circuit breaker. Each worker judges targets by its own attempts, and all share the circuits that it opens."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, HealthSignal, Probe
from gateway.rules.outages import FailureRates, StallDetector, UnansweredAttempt
from gateway.state.admission import Permit
from gateway.state.limits.store import LimitStore, Reservation
from gateway.state.limits.targets import MAX_TARGETS

COOL_DOWN = 60  # seconds between the probes of a target that is out of quota
_STALL_CHECK_EVERY = 0.5
# When calls are few, a probe every `probe_every` would double them. So after the first two, probes are also counted in
# calls, which keeps four dead targets before a sound one under 1.3 attempts a call.
_CALLS_PER_PROBE = 15
_MOST_PROBE_CREDIT = 2 * _CALLS_PER_PROBE
_POSTPONE_PROBE_BY = 1  # second


class TargetCondition(NamedTuple):
    """How a target looks to one tenant on this worker."""

    failure_rate: float
    is_unreliable: bool
    last_tried: float


@dataclass(slots=True)
class _TargetHistory:
    failures: FailureRates = field(default_factory=FailureRates)
    stalls: StallDetector = field(default_factory=StallDetector)
    stalled_for: list[str] = field(default_factory=list)
    next_stall_check: float = 0
    last_tried: float = 0
    gives_errors: bool = False  # as opposed to answers or silence, at the latest attempt that showed anything
    probe_credit: dict[str, int] = field(default_factory=dict)  # in calls, for each open circuit


class CircuitBreaker:
    """Opens a target's circuit when it fails or falls silent. Targets are known by their scopes in the store."""

    def __init__(self, store: LimitStore, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._targets: OrderedDict[str, _TargetHistory] = OrderedDict()

    def condition(self, scope: str, tenant: str) -> TargetCondition:
        evidence, now = self._evidence(scope), self._now()
        failures = evidence.failures
        return TargetCondition(failures.rate(tenant, now), failures.is_unreliable(tenant, now), evidence.last_tried)

    def is_open(self, scope: str, tenant: str) -> bool:
        return self._circuit_of(scope, tenant) is not None

    def failures_in_a_row(self, scope: str) -> int:
        evidence = self._targets.get(scope)
        return evidence.failures.streak if evidence else 0

    def check_for_stall(self, claim: Reservation) -> None:
        """Open the circuit if the target has stopped answering, and ration probes. Call this before each admission."""
        evidence, now = self._evidence(claim.route), self._now()
        if now >= evidence.next_stall_check:
            evidence.next_stall_check = now + _STALL_CHECK_EVERY
            self._open_if_stalled(claim, evidence, now)
        self._ration_probes(claim, evidence, now)

    def note_sent(self, permit: Permit) -> None:
        claim, evidence = permit.claim, self._evidence(permit.claim.route)
        evidence.last_tried = permit.granted_at
        permit.unanswered = UnansweredAttempt(claim.tenant, permit.request.is_stream, permit.granted_at)
        evidence.stalls.note_sent(permit.unanswered)
        if not claim.probe & Probe.CIRCUIT or claim.is_last_resort:
            return
        if (who := self._circuit_of(claim.route, claim.tenant)) is not None and who in evidence.probe_credit:
            evidence.probe_credit[who] -= _CALLS_PER_PROBE
        # A worker that has seen no error must assume that another has opened the circuit because of silence.
        if evidence.stalled_for or not evidence.gives_errors:
            permit.probe_timeout = evidence.stalls.start_probe(permit.request.is_stream)

    def note_answer(self, permit: Permit) -> None:
        """Note the attempt's first content, which passes a probe and may end a stall."""
        claim, attempt = permit.claim, permit.unanswered
        if claim.probe & Probe.CIRCUIT:
            self._store.pass_probe(claim.route, claim.tenant, int(Probe.CIRCUIT))
            claim.probe &= ~int(Probe.CIRCUIT)  # The end of a long stream must not close a later circuit.
        if attempt is None:
            return
        evidence, now = self._evidence(claim.route), self._now()
        permit.unanswered, evidence.gives_errors = None, False
        evidence.stalls.note_answer(attempt, now)
        if stalled := evidence.stalled_for:
            evidence.stalled_for = evidence.stalls.stalled_for(now, is_known=False)
            for who in () if evidence.stalled_for else stalled:
                self._store.pass_probe(claim.route, who, int(Probe.CIRCUIT))

    def note_end(self, permit: Permit, ending: HealthSignal) -> None:
        claim, evidence, now = permit.claim, self._evidence(permit.claim.route), self._now()
        if ending == "ok":
            self.note_answer(permit)
            evidence.failures.add_success(claim.tenant, now)
            return
        if permit.unanswered:
            evidence.stalls.note_end(permit.unanswered, ending, now)
        if ending in ("neutral", "unsent"):
            return
        evidence.gives_errors = ending != "timeout"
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

    def _open_if_stalled(self, claim: Reservation, evidence: _TargetHistory, now: float) -> None:
        if not all(self.is_open(claim.route, who) for who in evidence.stalled_for):
            evidence.stalls.forget_unanswered()  # Another worker's probe has been answered since.
        evidence.stalled_for = evidence.stalls.stalled_for(now, is_known=bool(evidence.stalled_for))
        for who in evidence.stalled_for:
            if not self.is_open(claim.route, who):
                self._store.open_circuit(claim.route, who, claim.circuit.probe_every)

    def _ration_probes(self, claim: Reservation, evidence: _TargetHistory, now: float) -> None:
        """Postpone a probe that is due but not worth its cost. The store then keeps the circuit open."""
        if (health := self._store.health(claim.route)) is None:
            evidence.probe_credit.clear()
            return
        if (who := health.circuit_of(claim.tenant)) is None or claim.is_last_resort:
            return
        credit = min(_MOST_PROBE_CREDIT, evidence.probe_credit.get(who, _MOST_PROBE_CREDIT) + 1)
        evidence.probe_credit[who] = credit
        # A probe that cannot be cut short would hold its caller, and an attempt that is waiting tests the target too.
        is_needless = not evidence.stalls.knows_latency and evidence.stalls.is_waiting
        if (credit < _CALLS_PER_PROBE or is_needless) and health.circuits[who] <= now + _POSTPONE_PROBE_BY / 2:
            self._store.open_circuit(claim.route, who, _POSTPONE_PROBE_BY)

    def _circuit_of(self, scope: str, tenant: str) -> str | None:
        health = self._store.health(scope)
        return health.circuit_of(tenant) if health else None

    def _evidence(self, scope: str) -> _TargetHistory:
        if evidence := self._targets.get(scope):
            self._targets.move_to_end(scope)
            return evidence
        if len(self._targets) >= MAX_TARGETS:
            self._targets.popitem(last=False)
        return self._targets.setdefault(scope, _TargetHistory())
