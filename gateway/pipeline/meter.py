"""What an attempt cost: as the provider reported it, or else by estimate."""

from functools import partial
from math import ceil

from msgspec.structs import replace

from gateway.model.money import Money
from gateway.model.record import AttemptRecord
from gateway.model.usage import Usage
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, milliseconds
from gateway.pipeline.estimate import cost_bound
from gateway.rules.prices import bill
from gateway.upstream.hosts import traits_of
from gateway.wire.reading import Reading
from gateway.wire.server_tools import built_in_search

_SECONDS_TO_NOTICE = 0.5  # that the gateway has hung up
_MOST_TOKENS_PER_ESTIMATED = 2  # Code and numbers take more tokens than the prose that estimates assume.


def charged_usage(call: Call, reading: Reading) -> Usage:
    """Reported figures beat estimates, but an early count of output is only a placeholder."""
    if reading.usage and reading.usage_is_final:
        return reading.usage
    # Text of long tokens is overestimated, and would cost more than was held for it.
    output = min(ceil(reading.generated_tokens), call.most_output)
    if (known := reading.usage) is None:
        return Usage(input_tokens=call.input_size.likely, output_tokens=output, service_tier=reading.service_tier)
    return replace(
        known,
        input_tokens=known.input_tokens or call.input_size.likely,
        output_tokens=max(known.output_tokens, output),
        service_tier=known.service_tier or reading.service_tier,
    )


def meter(call: Call, attempt: Attempt, *, may_be_billed: bool, seconds: float | None = None) -> AttemptRecord:
    """Return the attempt's record as it stands. Its upper bound holds until now, or for an attempt of `seconds`."""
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
        if attempt.finished_at is not None:
            seconds = attempt.finished_at - attempt.started
        elif seconds is None:
            seconds = call.runtime.clock.now() - attempt.started
        bound = min(_cost_bound_after(call, attempt, usage, seconds), route.cap.worst_case)
        record.usage_source, record.cost_upper_bound = "estimated", max(priced.cost, bound)
    return record


def _cost_bound_after(call: Call, attempt: Attempt, usage: Usage, seconds: float) -> Money:
    """Return the most that the provider can have billed for this many seconds of work, hidden reasoning included."""
    route, reported = attempt.route, attempt.reading.usage
    seconds += _SECONDS_TO_NOTICE
    by_time = ceil(traits_of(route.target, route.model).tokens_per_second * seconds) * call.request.choices
    output = min(max(by_time, usage.output_tokens * _MOST_TOKENS_PER_ESTIMATED), call.most_output)
    bound = cost_bound(call, route, output, seconds)
    # Server tools and other models add input that the first figure leaves out.
    may_read_more = call.input_size.work or built_in_search(route.model) or not call.api.generates
    if may_read_more or not (reported and reported.input_tokens):
        return bound
    input_cost = bill(replace(usage, output_tokens=0), route.prices).cost
    return input_cost + bound - cost_bound(call, route, 0, seconds)
