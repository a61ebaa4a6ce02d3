"""One attempt, from the journal entry that comes before it to its place in the record."""

import asyncio

import httpx
from msgspec.structs import replace

from gateway.ledger.errors import unrecordable
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, Route
from gateway.pipeline.caller import CallerLeft
from gateway.pipeline.exchange import ask, write_bodies
from gateway.pipeline.meter import meter
from gateway.pipeline.output_cap import apply_cap, learn_max_output, shrink_rejected_cap
from gateway.pipeline.parts import send_parts
from gateway.pipeline.relay import relay_stream, relay_whole
from gateway.pipeline.tiers import learn_default_tier
from gateway.pipeline.turns import take_turns
from gateway.pipeline.watchdog import Watchdog
from gateway.pipeline.write_ahead import WriteAhead
from gateway.rules.health import Ending
from gateway.state.asks import Grant, Result
from gateway.upstream import failures
from gateway.upstream.failures import Failure, Remedy
from gateway.upstream.hosts import traits_of
from gateway.upstream.network import Exchange
from gateway.wire.api import ENDED_AT_CAP
from gateway.wire.reading import ReportedError, TruncatedReply, UnusableReply
from gateway.wire.vectors.bridge import TranslatedEmbeddings

# A connection that breaks sooner than this, with no reply, was stale or was turned away: no model ran.
_TOO_SOON_TO_BILL = 1.0


async def send(call: Call, route: Route, grant: Grant) -> None:
    """Raises Failure. However it ends, the attempt is costed and its grant is given back."""
    exchange = Exchange(call.model.timeouts.connect, route.target.provider.tls)
    apply_cap(call, route, grant)
    attempt = Attempt(
        route, grant, call.runtime.clock.now(), exchange, _stops_to_send(call, route), _reads_to_end(call, route)
    )
    write_ahead = WriteAhead(call, attempt)
    if not write_ahead.start():
        call.runtime.traffic.settle(grant, Result(None, reached=False, health="neutral"))
        raise unrecordable()
    call.runtime.traffic.note_sent(grant)
    call.reply.attempt_headers = {
        "x-gateway-provider": route.target.provider.name,
        "x-gateway-model": route.model,
        "x-gateway-attempts": str(len(call.record.attempts) + 1),
    }
    call.seconds_to_read_on = attempt.seconds_to_read_on
    try:
        await take_turns(call)
        await _converse(call, attempt)
        await take_turns(call, after_network=True)
    except Failure as failure:
        _close(call, attempt, failure.health, failure.code, may_be_billed=failure.may_be_billed)
        if call.caller_left:  # Nobody is waiting for another attempt.
            raise CallerLeft from None
        if not call.reply.has_content and shrink_rejected_cap(call, route, failure.error):
            failure.remedy = Remedy.SMALLER_CAP
        raise
    except BaseException as error:
        code = "cancelled" if isinstance(error, asyncio.CancelledError | CallerLeft) else "internal_error"
        _close(call, attempt, "neutral", code, may_be_billed=True)
        raise
    finally:
        write_ahead.stop()
        call.seconds_to_read_on = None
    _close(call, attempt, "ok", None, may_be_billed=True)
    learn_max_output(route)


def _stops_to_send(call: Call, route: Route) -> tuple[str, ...]:
    if not (route.bridge.takes_stops and route.send_stops):
        return ()
    return call.runtime.upstreams.stops.accepted(route.target, route.model, call.stops)


def _reads_to_end(call: Call, route: Route) -> bool:
    if not (call.is_capped and call.api.generates and route.cap.worst_case):
        return False
    finishes = traits_of(route.target, route.model).finishes_abandoned_calls
    return finishes == "all" or (finishes == "unstreamed" and not call.request.stream)


def _close(call: Call, attempt: Attempt, health: Ending, code: str | None, *, may_be_billed: bool) -> None:
    reached = not attempt.exchange.connecting
    accepted = attempt.status is None or attempt.status < 300
    learn_default_tier(call, attempt.route, attempt.reading)
    record = meter(call, attempt, may_be_billed=may_be_billed and reached and accepted)
    record.error_code = code
    call.record.attempts.append(record)
    call.record.finish_reason, call.record.stop_fired = attempt.reading.finish_reason, attempt.reading.cut
    call.record.cut_by_budget = attempt.route.cap.is_lowered and attempt.reading.finish_reason in ENDED_AT_CAP
    usage = None if record.usage_source == "none" else record.usage
    if usage and attempt.settled_tokens:
        usage = replace(usage, input_tokens=usage.input_tokens - attempt.settled_tokens)
    cost, upper_bound = record.cost - attempt.settled_cost, record.cost_upper_bound - attempt.settled_cost
    result = Result(usage, reached, health, cost, upper_bound, may_go_on=code is not None)
    call.runtime.traffic.settle(attempt.grant, result)


async def _converse(call: Call, attempt: Attempt) -> None:
    provider = attempt.route.target.provider
    watchdog = Watchdog(call.runtime.clock, call.deadline)
    try:
        with watchdog:
            watchdog.allow(*_first_timeout(call, attempt.grant))
            bodies = await write_bodies(call, attempt)
            if isinstance(bridge := attempt.route.bridge, TranslatedEmbeddings):
                return await send_parts(call, attempt, bridge, bodies)
            response = await ask(call, attempt, bodies[0])
            try:
                await (relay_stream if call.request.stream else relay_whole)(call, attempt, response, watchdog)
            finally:
                await response.aclose()
    except TimeoutError:
        timeout = ("total", call.total_timeout) if watchdog.hit_last_moment else (watchdog.name, watchdog.seconds)
        failure = failures.timed_out(provider, *timeout)
        # With one target, a dead provider runs into no other timeout. But time spent in the queue is not its fault.
        if watchdog.name == "attempt" and call.runtime.clock.now() - attempt.started >= watchdog.seconds * 0.9:
            failure.health = "timeout"
        raise failure from None
    except httpx.TransportError as error:
        billed = attempt.status is not None or call.runtime.clock.now() - attempt.started > _TOO_SOON_TO_BILL
        raise failures.from_network(provider, error, billed=billed) from None
    except ReportedError as error:
        failure = failures.from_body(
            provider, error.body, sent_stops=bool(attempt.stops), tokens=attempt.exchange.tokens
        )
        failure.may_be_billed = call.reply.has_content
        raise failure from None
    except UnusableReply as error:
        billed = call.reply.has_content or isinstance(error, TruncatedReply)
        failure = failures.unusable(provider, str(error), billed=billed)
        if attempt.reading.usage_is_final:  # It was paid for in full, and would most likely come the same again.
            failure.remedy = Remedy.ELSEWHERE
        raise failure from None


def _first_timeout(call: Call, grant: Grant) -> tuple[str, float]:
    timeouts = call.model.timeouts
    if call.request.stream:
        name, seconds = "first_token", timeouts.first_token
    else:
        name, seconds = "attempt", timeouts.attempt or call.total_timeout / min(call.targets, 2)
    if grant.probe_timeout and grant.probe_timeout < seconds and call.has_fallback:
        return "probe", grant.probe_timeout
    return name, seconds
