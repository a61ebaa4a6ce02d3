"""A target's circuit and pause. state/redis/admission.lua follows the same rules, so change the two together."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Literal, TypeAlias

# `unsent`: neutral, and the provider never saw the call.
Ending: TypeAlias = Literal["ok", "failed", "neutral", "unsent"]

PAUSE_PROBE_EVERY = 60
LONGEST_PAUSE = 7 * 86400
# Failures with this long between them are not in a row.
FORGET_AFTER = 600


class Probe(IntFlag):
    """What a call was let through to test."""

    NONE = 0
    CIRCUIT = 1
    PAUSE = 2


@dataclass(slots=True)
class Health:
    """Times are moments on one clock, and 0 where there is none."""

    failures: int = 0
    circuit_probe_at: float = 0  # set while the circuit is open
    paused_until: float = 0
    pause_probe_at: float = 0

    def circuit_wait(self, now: float) -> float:
        return max(0, self.circuit_probe_at - now)

    def pause_wait(self, now: float) -> float:
        return max(0, min(self.paused_until, self.pause_probe_at) - now)

    def let_through(self, probe_every: float, now: float) -> Probe:
        probe = Probe.NONE
        if self.circuit_probe_at:
            self.circuit_probe_at = now + probe_every
            probe |= Probe.CIRCUIT
        if self.paused_until > now:
            self.pause_probe_at = now + PAUSE_PROBE_EVERY
            probe |= Probe.PAUSE
        return probe

    def pause(self, seconds: float, probe: int, now: float) -> None:
        """Only a probe has news that is fresh enough to shorten a pause."""
        if probe & Probe.PAUSE or now + seconds > self.paused_until:
            self.paused_until = now + seconds
            self.pause_probe_at = now + PAUSE_PROBE_EVERY

    def pass_probe(self, probe: int) -> None:
        """The failures stay counted: if the stream then breaks, the circuit opens again at once."""
        if probe & Probe.CIRCUIT:
            self.circuit_probe_at = 0
        if probe & Probe.PAUSE:
            self.paused_until = self.pause_probe_at = 0

    def end_call(self, ending: Ending, probe: int, threshold: int, probe_every: float, now: float) -> None:
        if ending == "ok":
            self.pass_probe(probe)
            # A call that began before the circuit opened says nothing about the present.
            if not self.circuit_probe_at:
                self.failures = 0
        elif ending == "failed":
            self.failures += 1
            if self.failures >= threshold and not self.circuit_probe_at:
                self.circuit_probe_at = now + probe_every
        else:
            # A probe that showed nothing gives its turn to the next call.
            if probe & Probe.CIRCUIT and self.circuit_probe_at:
                self.circuit_probe_at = now
            if probe & Probe.PAUSE and ending == "unsent":
                self.pause_probe_at = now

    def is_clean(self, now: float) -> bool:
        return not self.failures and not self.circuit_probe_at and self.paused_until <= now

    def forget_at(self, now: float) -> float:
        return max(now, self.paused_until, self.circuit_probe_at) + FORGET_AFTER
