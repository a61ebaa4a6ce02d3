"""One attempt, from the journal entry that comes before it to its place in the record."""

import asyncio
from dataclasses import replace
from typing import Literal

import httpx
import orjson

from gateway.pipeline.attempt import Attempt
from gateway.pipeline.call import Call, Route
from gateway.pipeline.meter import meter
from gateway.pipeline.relay import read_at_most, relay_stream, relay_whole
from gateway.pipeline.watchdog import Watchdog
from gateway.rules.backoff import retry_hint
from gateway.state.asks import Grant, Result
from gateway.upstream import failures, headers
from gateway.upstream.failures import Failure, Remedy
from gateway.upstream.kinds import DIALECTS
from gateway.upstream.pool import Exchange
from gateway.wire.body import REMOVED
from gateway.wire.reading import ReportedError, TruncatedReply, UnusableReply
from gateway.wire.request import Outgoing

_MAX_ERROR_BYTES = 256 * 1024
# A connection that breaks sooner than this, with no reply, was stale or was turned away: no model ran.
_TOO_SOON_TO_BILL = 1.0


async def send(call: Call, route: Route, grant: Grant) -> None:
    """Raises Failure. However it ends, the attempt is costed and its grant is given back."""
    exchange = Exchange(call.model.timeouts.connect, route.target.provider.tls)
    attempt = Attempt(route, grant, call.runtime.clock.now(), exchange, _stops_to_send(call, route))
    call.reply.attempt_headers = {
        "x-gateway-provider": route.target.provider.name,
        "x-gateway-model": route.model,
        "x-gateway-attempts": str(len(call.record.attempts) + 1),
    }
    try:
        _write_ahead(call, attempt)
        await _converse(call, attempt)
    except Failure as failure:
        _close(call, attempt, failure.health, failure.code, may_be_billed=failure.may_be_billed)
        raise
    except BaseException as error:
        code = "cancelled" if isinstance(error, asyncio.CancelledError) else "internal_error"
        _close(call, attempt, "neutral", code, may_be_billed=True)
        raise
    _close(call, attempt, "ok", None, may_be_billed=True)


def _stops_to_send(call: Call, route: Route) -> tuple[str, ...]:
    if not (call.api.takes_stops and route.send_stops):
        return ()
    return call.runtime.upstreams.stops.accepted(route.target, route.model, call.stops)


def _write_ahead(call: Call, attempt: Attempt) -> None:
    """The record that stands if this process dies now."""
    lost = replace(call.record, attempts=[*call.record.attempts, meter(call, attempt, may_be_billed=True)])
    call.runtime.ledger.begin(lost.request_id, orjson.dumps(lost.to_json()))


def _close(
    call: Call, attempt: Attempt, health: Literal["ok", "failed", "neutral"], code: str | None, *, may_be_billed: bool
) -> None:
    reached = not attempt.exchange.connecting
    accepted = attempt.status is None or attempt.status < 300
    record = meter(call, attempt, may_be_billed=may_be_billed and reached and accepted)
    record.error_code = code
    call.record.attempts.append(record)
    call.record.finish_reason = attempt.reading.finish_reason
    usage = None if record.usage_source == "none" else record.usage
    call.runtime.traffic.settle(attempt.grant, Result(usage, reached, health, record.cost, record.cost_upper_bound))


async def _converse(call: Call, attempt: Attempt) -> None:
    provider = attempt.route.target.provider
    watchdog = Watchdog(call.runtime.clock, call.deadline)
    try:
        with watchdog:
            watchdog.allow(*_first_timeout(call))
            response = await _request(call, attempt)
            assert isinstance(response.stream, httpx.AsyncByteStream)
            try:
                await _read_status(call, attempt, response, response.stream)
                await (relay_stream if call.request.stream else relay_whole)(call, attempt, response.stream, watchdog)
            finally:
                await response.stream.aclose()
    except TimeoutError:
        timeout = ("total", call.total_timeout) if watchdog.hit_last_moment else (watchdog.name, watchdog.seconds)
        failure = failures.timed_out(provider, *timeout)
        if attempt.status is None and watchdog.name == "attempt":
            failure.health = "failed"  # With one target, this is the only timeout that a dead provider runs into.
        raise failure from None
    except httpx.TransportError as error:
        billed = attempt.status is not None or call.runtime.clock.now() - attempt.started > _TOO_SOON_TO_BILL
        raise failures.from_network(provider, error, billed=billed) from None
    except ReportedError as error:
        failure = failures.from_body(provider, error.body, bool(attempt.stops))
        failure.may_be_billed = call.reply.has_content
        raise failure from None
    except UnusableReply as error:
        billed = call.reply.has_content or isinstance(error, TruncatedReply)
        raise failures.unusable(provider, str(error), billed=billed) from None


def _first_timeout(call: Call) -> tuple[str, float]:
    timeouts = call.model.timeouts
    if call.request.stream:
        return "first_token", timeouts.first_token
    return "attempt", timeouts.attempt or call.total_timeout / min(call.targets, 2)


async def _request(call: Call, attempt: Attempt) -> httpx.Response:
    """Built from the caller's untouched request, whatever earlier attempts were sent."""
    request, route = call.request, attempt.route
    provider = route.target.provider
    outgoing = Outgoing(
        model=route.model,
        output_cap=None if call.output_cap == request.output_cap else call.output_cap,
        stops=attempt.stops,
        ask_for_usage=provider.stream_usage,
        knows_max_completion_tokens=DIALECTS[provider.kind].knows_max_completion_tokens,
    )
    has_body = call.path == call.api.path
    return await call.runtime.upstreams.send(
        provider,
        method=call.method,
        path=call.path,
        model=route.model,
        headers=headers.for_provider(provider, call.api.name, call.caller.headers, request.stream),
        body=request.body.patched({**call.api.changes(request, outgoing), "gateway": REMOVED}) if has_body else b"",
        exchange=attempt.exchange,
    )


async def _read_status(call: Call, attempt: Attempt, response: httpx.Response, body: httpx.AsyncByteStream) -> None:
    provider, traffic = attempt.route.target.provider, call.runtime.traffic
    attempt.status = status = response.status_code
    came = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw}
    shown = headers.for_caller(provider, came)
    call.reply.attempt_headers |= shown
    attempt.provider_request_id = next((shown[name] for name in headers.REQUEST_IDS if name in shown), None)
    if 200 <= status < 300:
        traffic.observe(attempt.grant, came, None, True)
        return
    try:
        raw = await read_at_most(body, _MAX_ERROR_BYTES)
    except (httpx.TransportError, UnusableReply):
        raw = b""  # The status says enough.
    hint = retry_hint(came, call.runtime.clock.wall())
    failure = failures.from_status(provider, status, raw, hint, bool(attempt.stops))
    traffic.observe(attempt.grant, came, failure.error.retry_after if failure.remedy is Remedy.RETRY else None, False)
    raise failure
