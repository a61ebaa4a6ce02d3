"""One request to a provider, as far as its status."""

import httpx

from gateway.pipeline.attempt.state import Attempt
from gateway.pipeline.call import Call
from gateway.pipeline.phases.relay import read_at_most
from gateway.pipeline.threads import offload_if_large
from gateway.rules.retries import retry_hint
from gateway.upstream import failures, headers
from gateway.upstream.failures import Recovery
from gateway.upstream.kinds import DIALECTS
from gateway.upstream.network import Response
from gateway.wire.reply import UnusableReply
from gateway.wire.request import AttemptSettings

_MAX_ERROR_BYTES = 256 * 1024
_MAX_DROPPED_HEADER = 1024


async def build_bodies(call: Call, attempt: Attempt) -> list[bytes]:
    """From the caller's untouched request, whatever earlier attempts were sent."""
    if call.path:
        return [b""]
    request, route, shown = call.request, attempt.route, call.reply.attempt_headers
    provider, translator, cap = route.target.provider, route.translator, route.cap.tokens if route.cap.is_sent else None
    # A cap may be a prompt version's, which is written before it is known how the provider spells it.
    is_callers_cap = cap == request.output_cap and call.record.prompt not in call.policy.prompts
    outgoing = AttemptSettings(
        model=route.model,
        output_cap=None if is_callers_cap else cap,
        stops=attempt.stops,
        ask_for_usage=provider.stream_usage,
        knows_max_completion_tokens=DIALECTS[provider.kind].knows_max_completion_tokens,
        max_tool_uses=route.cap.tool_uses,
    )
    bodies = await offload_if_large(request.body.size, translator.bodies, outgoing)
    if dropped := translator.dropped:
        # Names can be the caller's own text.
        names = ", ".join(name for name in dropped if name.isascii() and name.isprintable())
        shown["x-gateway-dropped"] = names[:_MAX_DROPPED_HEADER].strip()
    return bodies


async def send_request(call: Call, attempt: Attempt, body: bytes) -> Response:
    """A response that is no error, and must be closed. Raises Failure."""
    route = attempt.route
    provider = route.target.provider
    callers = {} if route.translator.translated else call.downstream.headers
    response = await call.runtime.upstreams.send(
        provider,
        method=call.method,
        path=call.path or route.translator.path,
        model=route.model,
        headers=headers.for_provider(provider, route.format, callers, call.request.stream),
        body=body,
        exchange=attempt.exchange,
    )
    attempt.status = response.status
    try:
        shown = headers.for_caller(provider, response.headers, attempt.exchange.tokens)
        call.reply.attempt_headers |= shown
        attempt.provider_request_id = headers.request_id_in(shown)
        if not 200 <= response.status < 300:
            raise await _failure(call, attempt, response)
        call.runtime.admission.observe_headers(attempt.permit, response.headers, None, True)
    except BaseException:
        await response.aclose()
        raise
    return response


async def _failure(call: Call, attempt: Attempt, response: Response) -> failures.AttemptFailure:
    status, came = response.status, response.headers
    try:
        raw = await read_at_most(response, _MAX_ERROR_BYTES)
    except (httpx.TransportError, UnusableReply):
        raw = b""  # The status says enough.
    provider, hint = attempt.route.target.provider, retry_hint(came, call.runtime.clock.wall())
    failure = failures.from_status(
        provider, status, came, raw, hint, sent_stops=bool(attempt.stops), tokens=attempt.exchange.tokens
    )
    pause = failure.error.retry_after if failure.remedy is Recovery.RETRY else None
    call.runtime.admission.observe_headers(attempt.permit, came, pause, False)
    return failure
