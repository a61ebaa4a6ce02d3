"""What an attempt takes from each gate before it is sent, and how that is corrected afterwards."""

from collections.abc import Iterable

from gateway.config.policy import TokenCounting
from gateway.state.asks import Ask, Result
from gateway.state.claims import Amounts
from gateway.state.gates import Gate

# One absurd usage figure must not close a target for days.
_LONGEST_DEBT_MINUTES = 10


def costs_of(ask: Ask, gates: Iterable[Gate], typical_output: float) -> Amounts | Gate:
    """The cost at each gate that applies, or else a gate that the call could never pass."""
    costs: list[tuple[Gate, float]] = []
    cap = ask.output_cap
    for gate in gates:
        if gate.kind == "concurrency":
            costs.append((gate, 1))
        elif gate.kind == "rpm":
            if ask.first if gate.callers else ask.billed:
                costs.append((gate, 1))
        elif ask.billed:
            if cap is not None and (gate.callers or ask.target.provider.token_counting == "reserved"):
                certain = expected = _count(gate, ask.input_tokens, cap)
            else:
                # Reserving a cap that the provider does not reserve would leave most of its quota unused.
                output = round(typical_output) if cap is None else min(cap, round(typical_output))
                certain, expected = _count(gate, ask.input_tokens, 0), _count(gate, ask.input_tokens, output)
            if (written := gate.overruled if gate.learned else gate) and certain > written.limit:
                return written
            if expected:
                costs.append((gate, min(expected, gate.limit)))
    return costs


def corrections_of(ask: Ask, costs: Amounts, result: Result) -> Amounts:
    corrections = []
    for gate, cost in costs:
        if gate.kind == "concurrency":
            continue
        if gate.kind == "rpm":
            used = cost if gate.callers or result.reached else 0
        else:
            used = min(_tokens_used(ask, gate, cost, result), gate.limit * _LONGEST_DEBT_MINUTES)
        if used != cost:
            corrections.append((gate, used - cost))
    return corrections


def _tokens_used(ask: Ask, gate: Gate, cost: float, result: Result) -> float:
    counting: TokenCounting = "actual" if gate.callers else ask.target.provider.token_counting
    if result.usage is None:
        return cost if counting == "reserved" and result.reached else 0
    usage = result.usage.with_side_calls_added()
    if counting == "reserved":
        # The unused cap stays spent. Only our own estimate of the input is put right.
        return _count(gate, usage.input_tokens or ask.input_tokens, max(ask.output_cap or 0, usage.output_tokens))
    free = usage.cache_read_tokens if counting == "uncached" else 0
    return _count(gate, max(0, usage.input_tokens - free), usage.output_tokens)


def _count(gate: Gate, input_tokens: int, output_tokens: int) -> int:
    if gate.kind == "tpm":
        return input_tokens + output_tokens
    return input_tokens if gate.kind == "input_tpm" else output_tokens
