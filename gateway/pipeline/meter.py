"""What an attempt cost: as the provider reported it, or else by estimate."""

from functools import partial
from math import ceil

from msgspec.structs import replace

from gateway.model.money import Money
from gateway.model.record import AttemptRecord
from gateway.model.usage import Usage
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, Route, milliseconds
from gateway.pipeline.estimate import cost_bound
from gateway.rules.prices import bill
from gateway.wire.reading import Reading

# For the upper bound of a call that has no cap, on a model whose window is not known.
_LONGEST_ANSWER = 128_000


def charged_usage(call: Call, reading: Reading) -> Usage:
    """Reported figures beat estimates, but an early count of output is only a placeholder."""
    if reading.usage and reading.usage_is_final:
        return reading.usage
    output = ceil(reading.generated_tokens)
    if call.output_cap:  # Text of long tokens is overestimated, and would cost more than was held for it.
        output = min(output, call.output_cap * call.request.choices)
    if (known := reading.usage) is None:
        return Usage(input_tokens=call.input_size.likely, output_tokens=output, service_tier=reading.service_tier)
    return replace(
        known,
        input_tokens=known.input_tokens or call.input_size.likely,
        output_tokens=max(known.output_tokens, output),
        service_tier=known.service_tier or reading.service_tier,
    )


def most_it_can_cost(call: Call, route: Route, cap: int | None = None) -> Money:
    """`cap` stands in for the call's own output cap."""
    if (cap := cap or call.output_cap) is None:
        cap = 0 if call.api.name == "embeddings" else min(route.context_window or _LONGEST_ANSWER, _LONGEST_ANSWER)
    return cost_bound(call, route, cap * call.request.choices)


def meter(call: Call, attempt: Attempt, *, may_be_billed: bool) -> AttemptRecord:
    route, reading = attempt.route, attempt.reading
    record = AttemptRecord(
        provider=route.target.provider.name,
        model=route.model,
        reported_model=reading.model,
        provider_request_id=attempt.provider_request_id,
        response_id=attempt.response_id,
        made_ids=reading.made_ids,
        status=attempt.status,
        started_ms=milliseconds(attempt.started - call.started),
        duration_ms=call.milliseconds_since(attempt.started),
    )
    if not call.api.billed or not (may_be_billed or reading.usage or reading.generated_tokens):
        return record
    usage = charged_usage(call, reading)
    priced = bill(usage, route.prices, partial(route.target.price_book.side_call_prices, when=call.record.started_at))
    record.usage = usage.with_side_calls_added()
    record.cost, record.charges, record.unpriced = priced.cost, priced.charges, priced.unpriced
    if usage is reading.usage:
        record.usage_source, record.cost_upper_bound = "reported", priced.cost
    else:
        record.usage_source, record.cost_upper_bound = "estimated", max(priced.cost, attempt.worst_case)
    return record
