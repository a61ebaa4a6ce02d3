"""A target's circuits and pause. state/redis/admission.lua follows the same rules, so change the two together."""

from dataclasses import dataclass, field
from enum import IntFlag
from typing import Literal, TypeAlias

# What an attempt says about its target:
#   ok           it answered
#   failed       it failed in a way that the caller's input may have caused, such as a 500
#   timeout      the same, by staying silent
#   throttled    it answered 429
#   unreachable  it failed in a way that no input can cause, such as a refused connection or key
#   exhausted    its quota or credit is used up
#   neutral      nothing: the caller made a mistake or left, or the gateway itself was in trouble
#   unsent       nothing, and the provider never saw the call
HealthSignal: TypeAlias = Literal[
    "ok", "failed", "timeout", "throttled", "unreachable", "exhausted", "neutral", "unsent"
]

EVERYONE = ""  # in place of a tenant's name
MOST_CIRCUITS = 8  # that are open for single tenants at one target
PAUSE_PROBE_EVERY = 60
LONGEST_PAUSE = 7 * 86400
FORGET_AFTER = 600  # seconds without news of a target


class Probe(IntFlag):
    """What a call was let through to test."""

    NONE = 0
    CIRCUIT = 1
    PAUSE = 2


@dataclass(slots=True)
class HealthState:
    """What all workers know about a target. Times are moments on one clock, and 0 where there is none.

    A tenant whose own circuit is open follows that one alone. Otherwise a tenant with bad input could take every
    probe of the common circuit, and keep it open.
    """

    circuits: dict[str, float] = field(default_factory=dict)  # the open ones, by tenant, each with its next probe
    paused_until: float = 0
    pause_probe_at: float = 0

    def circuit_of(self, tenant: str) -> str | None:
        """Return the key of the open circuit that holds this tenant back, if there is one."""
        return next((who for who in (tenant, EVERYONE) if who in self.circuits), None)

    def circuit_wait(self, tenant: str, now: float) -> float:
        who = self.circuit_of(tenant)
        return 0 if who is None else max(0, self.circuits[who] - now)

    def pause_wait(self, now: float) -> float:
        return max(0, min(self.paused_until, self.pause_probe_at) - now)

    def let_through(self, tenant: str, probe_every: float, now: float) -> Probe:
        """Admit a call, and return what it is a probe of."""
        probe = Probe.NONE
        if (who := self.circuit_of(tenant)) is not None:
            probe |= Probe.CIRCUIT
            if self.circuits[who] <= now:
                self.circuits[who] = now + probe_every
        if self.paused_until > now:
            self.pause_probe_at = now + PAUSE_PROBE_EVERY
            probe |= Probe.PAUSE
        return probe

    def open_circuit(self, who: str, seconds: float, now: float) -> None:
        self.circuits[who] = now + seconds
        if len(tenants := self.circuits.keys() - {EVERYONE}) > MOST_CIRCUITS:
            del self.circuits[min(tenants, key=self.circuits.__getitem__)]

    def pause(self, seconds: float, probe: int, now: float) -> None:
        """Only a probe has news that is fresh enough to shorten a pause."""
        if probe & Probe.PAUSE or now + seconds > self.paused_until:
            self.paused_until = now + seconds
            self.pause_probe_at = now + PAUSE_PROBE_EVERY

    def pass_probe(self, tenant: str, probe: int) -> None:
        if probe & Probe.CIRCUIT:
            self.circuits.pop(tenant, None)
            self.circuits.pop(EVERYONE, None)
        if probe & Probe.PAUSE:
            self.paused_until = self.pause_probe_at = 0

    def end_probe(self, tenant: str, ending: HealthSignal, probe: int, now: float) -> None:
        """A probe that showed nothing gives its turn to the next call."""
        if ending == "ok":
            self.pass_probe(tenant, probe)
        elif ending in ("neutral", "unsent"):
            if probe & Probe.CIRCUIT and (who := self.circuit_of(tenant)) is not None:
                self.circuits[who] = now
            if probe & Probe.PAUSE and ending == "unsent":
                self.pause_probe_at = now

    def is_clean(self, now: float) -> bool:
        return not self.circuits and self.paused_until <= now

    def forget_at(self, now: float) -> float:
        return max(now, self.paused_until, *self.circuits.values()) + FORGET_AFTER
