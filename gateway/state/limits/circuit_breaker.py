"""The circuit breaker. Each worker judges targets by its own attempts, and all workers share the circuits it opens."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.model.clock import Clock
from gateway.rules.health import EVERYONE, HealthSignal, Probe
from gateway.rules.outages import FailureRates, StallDetector, UnansweredAttempt
from gateway.state.admission import Permit
from gateway.state.limits.store import LimitStore
from gateway.state.limits.targets import MAX_TARGETS
from gateway.state.reservation import Reservation

COOL_DOWN = 60  # seconds between the probes of a target that is out of quota
_STALL_CHECK_EVERY = 0.5
# When calls are few, a probe every `probe_every` would double them. So after the first two probes, each further one
# must be earned by this many calls. That keeps a call under 1.3 attempts with four dead targets before a sound one.
_CALLS_PER_PROBE = 15
_MAX_PROBE_CREDIT = 2 * _CALLS_PER_PROBE
_POSTPONE_PROBE_BY = 1  # second


class TargetCondition(NamedTuple):
    """How reliable a target has lately been for one tenant on this worker."""

    failure_rate: float
    is_unreliable: bool
    last_tried: float


@dataclass(slots=True)
class _TargetHistory:
    failures: FailureRates = field(default_factory=FailureRates)
    stalls: StallDetector = field(default_factory=StallDetector)
    stalled_for: list[str] = field(default_factory=list)  # the tenants for which it has stopped answering
    next_stall_check: float = 0
    last_tried: float = 0
    gives_errors: bool = False  # whether the latest conclusive attempt got an error, rather than an answer or silence
    probe_credit: dict[str, int] = field(default_factory=dict)  # in calls, for each open circuit


class CircuitBreaker:
    """Opens a target's circuit when the target fails or stalls. A `scope` here is a target's `health_scope`."""

    def __init__(self, store: LimitStore, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._histories: OrderedDict[str, _TargetHistory] = OrderedDict()

    def condition(self, scope: str, tenant: str) -> TargetCondition:
        history, now = self._history(scope), self._now()
        failures = history.failures
        return TargetCondition(failures.rate(tenant, now), failures.is_unreliable(tenant, now), history.last_tried)

    def is_open(self, scope: str, tenant: str) -> bool:
        return self._circuit_of(scope, tenant) is not None

    def failures_in_a_row(self, scope: str) -> int:
        history = self._histories.get(scope)
        return history.failures.streak if history else 0

    def check_for_stall(self, reservation: Reservation) -> None:
        """Open the circuit if the target has stopped answering, and ration probes. Call this before each admission."""
        history, now = self._history(reservation.health_scope), self._now()
        if now >= history.next_stall_check:
            history.next_stall_check = now + _STALL_CHECK_EVERY
            self._open_if_stalled(reservation, history, now)
        self._ration_probes(reservation, history, now)

    def note_sent(self, permit: Permit) -> None:
        """Start watching the attempt for a stall. If it probes a stalled target, set its `probe_timeout`."""
        reservation, scope = permit.reservation, permit.reservation.health_scope
        history = self._history(scope)
        history.last_tried = permit.granted_at
        permit.unanswered = UnansweredAttempt(reservation.tenant, permit.request.is_stream, permit.granted_at)
        history.stalls.note_sent(permit.unanswered)
        if not _is_circuit_probe(reservation):
            return
        if (circuit := self._circuit_of(scope, reservation.tenant)) is not None and circuit in history.probe_credit:
            history.probe_credit[circuit] -= _CALLS_PER_PROBE
        # A worker that has seen no error must assume that another worker opened the circuit because of a stall.
        if history.stalled_for or not history.gives_errors:
            permit.probe_timeout = history.stalls.start_probe(permit.request.is_stream)

    def note_answer(self, permit: Permit) -> None:
        """Note the attempt's first content, which closes the circuit that it was probing and may end a stall."""
        reservation, scope, attempt = permit.reservation, permit.reservation.health_scope, permit.unanswered
        if reservation.probe & Probe.CIRCUIT:
            self._store.pass_probe(scope, reservation.tenant, int(Probe.CIRCUIT))
            reservation.probe &= ~int(Probe.CIRCUIT)  # The end of a long stream must not close a later circuit.
        if attempt is None:
            return
        history, now = self._history(scope), self._now()
        permit.unanswered, history.gives_errors = None, False
        history.stalls.note_answer(attempt, now)
        if were_stalled := history.stalled_for:
            history.stalled_for = history.stalls.stalled_for(now, is_known=False)
            if not history.stalled_for:
                for tenant in were_stalled:
                    self._store.pass_probe(scope, tenant, int(Probe.CIRCUIT))

    def note_end(self, permit: Permit, signal: HealthSignal) -> None:
        """Count the attempt's success or failure, and open the circuits that the failure calls for."""
        reservation, scope, rules = permit.reservation, permit.reservation.health_scope, permit.reservation.circuit
        history, now = self._history(scope), self._now()
        if signal == "ok":
            self.note_answer(permit)
            history.failures.add_success(reservation.tenant, now)
            return
        if permit.unanswered:
            history.stalls.note_end(permit.unanswered, signal, now)
        if signal in ("neutral", "unsent"):
            return
        history.gives_errors = signal != "timeout"
        blamed = EVERYONE if signal in ("unreachable", "exhausted") else reservation.tenant
        history.failures.add_failure(blamed, now)
        if signal == "exhausted":
            self._store.open_circuit(scope, EVERYONE, max(COOL_DOWN, rules.probe_every))
            return
        for tenant in dict.fromkeys((EVERYONE, blamed)):
            circuit = self._circuit_of(scope, tenant)
            # While the common circuit is open, only a tenant that has wasted its probe needs a circuit of its own.
            may_open = circuit is None or (circuit != tenant and _is_circuit_probe(reservation))
            if may_open and history.failures.is_down_for(tenant, rules.failures, throttled=signal == "throttled"):
                self._store.open_circuit(scope, tenant, rules.probe_every)

    def clear(self, scope: str) -> None:
        """Close the target's circuits, and forget what opened them."""
        self._histories.pop(scope, None)
        self._store.clear_circuit(scope)

    def _open_if_stalled(self, reservation: Reservation, history: _TargetHistory, now: float) -> None:
        scope = reservation.health_scope
        if not all(self.is_open(scope, tenant) for tenant in history.stalled_for):
            history.stalls.forget_unanswered()  # Another worker's probe has been answered since.
        history.stalled_for = history.stalls.stalled_for(now, is_known=bool(history.stalled_for))
        for tenant in history.stalled_for:
            if not self.is_open(scope, tenant):
                self._store.open_circuit(scope, tenant, reservation.circuit.probe_every)

    def _ration_probes(self, reservation: Reservation, history: _TargetHistory, now: float) -> None:
        """Postpone a probe that is due but not worth its cost, by opening the circuit for a little longer."""
        if (health := self._store.health(reservation.health_scope)) is None:
            history.probe_credit.clear()
            return
        if (circuit := health.circuit_of(reservation.tenant)) is None or reservation.is_last_resort:
            return
        credit = min(_MAX_PROBE_CREDIT, history.probe_credit.get(circuit, _MAX_PROBE_CREDIT) + 1)
        history.probe_credit[circuit] = credit
        # Without known latencies a probe cannot be cut short, and an attempt that still waits tests the target anyway.
        is_needless = not history.stalls.knows_latency and history.stalls.is_waiting
        if (credit < _CALLS_PER_PROBE or is_needless) and health.circuits[circuit] <= now + _POSTPONE_PROBE_BY / 2:
            self._store.open_circuit(reservation.health_scope, circuit, _POSTPONE_PROBE_BY)

    def _circuit_of(self, scope: str, tenant: str) -> str | None:
        health = self._store.health(scope)
        return health.circuit_of(tenant) if health else None

    def _history(self, scope: str) -> _TargetHistory:
        if history := self._histories.get(scope):
            self._histories.move_to_end(scope)
            return history
        if len(self._histories) >= MAX_TARGETS:
            self._histories.popitem(last=False)
        return self._histories.setdefault(scope, _TargetHistory())


def _is_circuit_probe(reservation: Reservation) -> bool:
    """Return whether the attempt was let through to test an open circuit, and not for want of another target."""
    return bool(reservation.probe & Probe.CIRCUIT) and not reservation.is_last_resort
