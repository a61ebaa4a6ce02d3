"""What an attempt takes from each gate before it is sent, and how that is corrected afterwards."""

from collections.abc import Iterable

from gateway.state.admission import AdmissionRequest, AttemptResult
from gateway.state.limits.rate_limits import RateLimit
from gateway.state.limits.store import LimitAmounts

# One absurd usage figure must not close a target for days.
_LONGEST_DEBT_MINUTES = 10


def costs_of(request: AdmissionRequest, gates: Iterable[RateLimit], typical_output: float) -> LimitAmounts | RateLimit:
    """The cost at each gate that applies, or else a gate that the call could never pass."""
    costs: list[tuple[RateLimit, float]] = []
    cap, typical = request.output_cap, round(typical_output)
    likely = typical if cap is None or typical < cap else cap
    provider_reserves = request.target.provider.token_counting == "reserved"
    for gate in gates:
        if not gate.rate:
            costs.append((gate, 1))
        elif gate.kind == "rpm":
            if request.first if gate.callers else request.billed:
                costs.append((gate, 1))
        elif request.billed:
            certain = expected = request.input_tokens if gate.counts_input else 0
            if gate.counts_output:
                if cap is not None and (gate.callers or provider_reserves):
                    certain = expected = certain + cap
                else:  # Reserving a cap that the provider does not reserve would leave most of its quota unused.
                    expected += likely
            if expected > gate.limit:
                if (written := gate.overruled if gate.learned else gate) and certain > written.limit:
                    return written
                expected = gate.limit
            if expected:
                costs.append((gate, expected))
    return costs


def corrections_of(request: AdmissionRequest, costs: LimitAmounts, result: AttemptResult) -> LimitAmounts:
    corrections = []
    usage = result.usage and result.usage.with_side_calls_added()
    for gate, cost in costs:
        if not gate.rate:
            continue
        if gate.kind == "rpm":
            if not (result.reached or gate.callers):
                corrections.append((gate, -cost))
            continue
        counting = "actual" if gate.callers else request.target.provider.token_counting
        if usage is None:
            used = cost if counting == "reserved" and result.reached else 0
        else:
            inputs, outputs = usage.input_tokens, usage.output_tokens
            if counting == "reserved":  # The unused cap stays spent. Only our own estimate of the input is put right.
                inputs, outputs = inputs or request.input_tokens, max(request.output_cap or 0, outputs)
            elif counting == "uncached":
                inputs = max(0, inputs - usage.cache_read_tokens)
            used = inputs * gate.counts_input + outputs * gate.counts_output
            if used > gate.limit:
                used = min(used, gate.limit * _LONGEST_DEBT_MINUTES)
        if used != cost:
            corrections.append((gate, used - cost))
    return corrections
