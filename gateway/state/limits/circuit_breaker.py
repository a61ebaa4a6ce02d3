"""The circuit breaker. Each worker judges targets by its own attempts, and all workers share the circuits it opens.

A probe is the one call that an open circuit lets through now and then, to test the target.
"""

from gateway.model.clock import Clock
from gateway.rules.health import CIRCUIT_PROBE, EVERYONE, HealthSignal, HealthState
from gateway.rules.outages import FailureRates, StallDetector, UnansweredAttempt
from gateway.state.admission import Permit
from gateway.state.limits.store import LimitStore
from gateway.state.reservation import Reservation

COOL_DOWN = 60  # seconds between the probes of a target that is out of quota
_STALL_CHECK_EVERY = 0.5
# When calls are few, a probe every `probe_every` would double them. So after the first two probes, each further one
# must be earned by this many calls. A call then averages under 1.3 attempts, even behind four dead targets.
_CALLS_PER_PROBE = 15
_MAX_PROBE_CREDIT = 2 * _CALLS_PER_PROBE
_POSTPONE_PROBE_BY = 1  # second


class CircuitBreaker:
    """Opens one target's circuit when the target fails or stalls. `scope` is the target's `health_scope`."""

    def __init__(self, store: LimitStore, clock: Clock, scope: str) -> None:
        self._store = store
        self._now = clock.now
        self._scope = scope
        self._reset()

    def _reset(self) -> None:
        self.failures = FailureRates()
        self.last_tried = 0.0
        self._stalls = StallDetector()
        self._stalled_for: list[str] = []  # the tenants for which the target has stopped answering
        self._next_stall_check = 0.0
        self._gives_errors = False  # the latest conclusive attempt got an error, rather than an answer or silence
        self._probe_credit: dict[str, int] = {}  # in calls, for each open circuit

    def is_open(self, tenant: str) -> bool:
        return self._circuit_of(tenant) is not None

    def failure_rate(self, tenant: str) -> float:
        return self.failures.rate(tenant, self._now())

    def is_unreliable(self, tenant: str) -> bool:
        return self.failures.is_unreliable(tenant, self._now())

    def prepare_admission(self, reservation: Reservation) -> None:
        """Open the circuit if the target has stopped answering, and ration probes. Call this before each admission."""
        if (now := self._now()) >= self._next_stall_check:
            self._next_stall_check = now + _STALL_CHECK_EVERY
            self._open_if_stalled(reservation, now)
        if health := self._store.health(self._scope):
            self._ration_probes(reservation, health, now)
        else:
            self._probe_credit.clear()

    def note_sent(self, permit: Permit) -> None:
        """Start watching the attempt for a stall. If it probes a stalled target, set its `probe_timeout`."""
        reservation, self.last_tried = permit.reservation, permit.granted_at
        permit.unanswered = UnansweredAttempt(reservation.tenant, permit.request.is_stream, permit.granted_at)
        self._stalls.note_sent(permit.unanswered)
        if not _is_circuit_probe(reservation):
            return
        if (circuit := self._circuit_of(reservation.tenant)) is not None and circuit in self._probe_credit:
            self._probe_credit[circuit] -= _CALLS_PER_PROBE
        # A worker that has seen no error must assume that another worker opened the circuit because of a stall.
        if self._stalled_for or not self._gives_errors:
            permit.probe_timeout = self._stalls.start_probe(permit.request.is_stream)

    def note_answer(self, permit: Permit) -> None:
        """Note the attempt's first content, which closes the circuit that it was probing and may end a stall."""
        reservation, attempt = permit.reservation, permit.unanswered
        if reservation.probe & CIRCUIT_PROBE:
            self._store.pass_probe(self._scope, reservation.tenant, CIRCUIT_PROBE)
            reservation.probe &= ~CIRCUIT_PROBE  # The end of a long stream must not close a later circuit.
        if attempt is None:
            return
        permit.unanswered, self._gives_errors, now = None, False, self._now()
        self._stalls.note_answer(attempt, now)
        if were_stalled := self._stalled_for:
            self._stalled_for = self._stalls.stalled_for(now, is_known=False)
            if not self._stalled_for:
                for tenant in were_stalled:
                    self._store.pass_probe(self._scope, tenant, CIRCUIT_PROBE)

    def note_end(self, permit: Permit, signal: HealthSignal) -> None:
        """Count the attempt's success or failure, and open the circuits that the failure calls for."""
        reservation, rules, now = permit.reservation, permit.reservation.circuit_settings, self._now()
        if signal == "ok":
            self.note_answer(permit)
            self.failures.add_success(reservation.tenant, now)
            return
        if permit.unanswered:
            self._stalls.note_end(permit.unanswered, signal, now)
        if signal in ("neutral", "unsent"):
            return
        self._gives_errors = signal != "timeout"
        blamed = EVERYONE if signal in ("unreachable", "exhausted") else reservation.tenant
        self.failures.add_failure(blamed, now)
        if signal == "exhausted":
            self._store.open_circuit(self._scope, EVERYONE, max(COOL_DOWN, rules.probe_every))
            return
        for tenant in dict.fromkeys((EVERYONE, blamed)):
            circuit = self._circuit_of(tenant)
            # While the common circuit is open, only a tenant whose probe has failed gets a circuit of its own.
            may_open = circuit is None or (circuit != tenant and _is_circuit_probe(reservation))
            if may_open and self.failures.is_down_for(tenant, rules.failures, throttled=signal == "throttled"):
                self._store.open_circuit(self._scope, tenant, rules.probe_every)

    def clear(self) -> None:
        """Close the target's circuits, and forget what opened them."""
        self._reset()
        self._store.clear_circuit(self._scope)

    def _open_if_stalled(self, reservation: Reservation, now: float) -> None:
        if not all(map(self.is_open, self._stalled_for)):
            self._stalls.forget_unanswered()  # Another worker's probe has been answered since.
        self._stalled_for = self._stalls.stalled_for(now, is_known=bool(self._stalled_for))
        for tenant in self._stalled_for:
            if not self.is_open(tenant):
                self._store.open_circuit(self._scope, tenant, reservation.circuit_settings.probe_every)

    def _ration_probes(self, reservation: Reservation, health: HealthState, now: float) -> None:
        """Postpone a probe that is due but not worth its cost, by opening the circuit for a little longer."""
        if (circuit := health.circuit_of(reservation.tenant)) is None or reservation.is_last_resort:
            return
        credit = min(_MAX_PROBE_CREDIT, self._probe_credit.get(circuit, _MAX_PROBE_CREDIT) + 1)
        self._probe_credit[circuit] = credit
        # Without known latencies a probe cannot be cut short, and an attempt that still waits tests the target anyway.
        is_needless = not self._stalls.knows_latency and self._stalls.is_waiting
        if (credit < _CALLS_PER_PROBE or is_needless) and health.circuits[circuit] <= now + _POSTPONE_PROBE_BY / 2:
            self._store.open_circuit(self._scope, circuit, _POSTPONE_PROBE_BY)

    def _circuit_of(self, tenant: str) -> str | None:
        health = self._store.health(self._scope)
        return health.circuit_of(tenant) if health else None


def _is_circuit_probe(reservation: Reservation) -> bool:
    """Return whether the attempt was let through to test an open circuit, and not for want of another target."""
    return bool(reservation.probe & CIRCUIT_PROBE) and not reservation.is_last_resort
