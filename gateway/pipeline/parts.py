"""Translated embeddings: one attempt, in as many requests as the provider needs, each admitted and paid for."""

from functools import partial

from msgspec.structs import replace

from gateway.model.errors import gateway_error
from gateway.model.usage import Usage
from gateway.pipeline.admit import patience_of
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.budgets import over_budget
from gateway.pipeline.call import Call
from gateway.pipeline.exchange import ask
from gateway.pipeline.meter import charged_usage, meter
from gateway.pipeline.relay import MAX_REPLY_BYTES, read_at_most
from gateway.pipeline.threads import sparing_the_loop
from gateway.state.asks import Grant, Result
from gateway.upstream.failures import Failure, Remedy
from gateway.wire.reading import ReportedError, UnusableReply
from gateway.wire.vectors.bridge import TranslatedEmbeddings

_BEDROCK_TOKENS = "x-amzn-bedrock-input-token-count"  # Cohere's replies have no count of their own


async def send_parts(call: Call, attempt: Attempt, bridge: TranslatedEmbeddings, bodies: list[bytes]) -> None:
    """However it ends, the reading holds all that may have been billed."""
    reading, replies = attempt.reading, list[bytes]()
    tokens, size, all_reported = 0, 0, True
    for body, estimate in zip(bodies, bridge.shares(call.input_size.likely), strict=True):
        if replies:
            await _next_grant(call, attempt, len(replies), estimate)
        before = reading.usage, reading.usage_is_final
        reading.usage, reading.usage_is_final = Usage(input_tokens=tokens + estimate), False
        try:
            raw, reported = await _send_one(call, attempt, bridge, body)
        except BaseException as error:
            if attempt.exchange.connecting or isinstance(error, Failure | ReportedError):
                reading.usage, reading.usage_is_final = before
            raise
        tokens += estimate if reported is None else reported
        all_reported &= reported is not None
        reading.usage, reading.usage_is_final = Usage(input_tokens=tokens), all_reported
        replies.append(raw)
        if (size := size + len(raw)) > MAX_REPLY_BYTES:
            raise UnusableReply(f"sent replies of more than {MAX_REPLY_BYTES >> 20} MiB")
    charged = partial(charged_usage, call)
    call.reply.last_bytes = await sparing_the_loop(size, bridge.read_replies, replies, reading, None, charged)


async def _send_one(
    call: Call, attempt: Attempt, bridge: TranslatedEmbeddings, body: bytes
) -> tuple[bytes, int | None]:
    attempt.status = None
    response = await ask(call, attempt, body)
    try:
        raw = await read_at_most(response, MAX_REPLY_BYTES)
    finally:
        await response.aclose()
    if (count := response.headers.get(_BEDROCK_TOKENS, "")).isdecimal() and len(count) < 10:
        return raw, int(count)
    return raw, await sparing_the_loop(len(raw), bridge.tokens_in, raw)


async def _next_grant(call: Call, attempt: Attempt, number: int, estimate: int) -> None:
    """The last grant goes back first: under a concurrency of one, the batch would wait for itself."""
    traffic, now, route = call.runtime.traffic, call.runtime.clock.now, attempt.route
    so_far = meter(call, attempt, may_be_billed=True)
    usage = Usage(input_tokens=so_far.usage.input_tokens - attempt.settled_tokens)
    traffic.settle(attempt.grant, Result(usage, True, "ok", so_far.cost - attempt.settled_cost))
    attempt.settled_tokens, attempt.settled_cost = so_far.usage.input_tokens, so_far.cost
    last, began = attempt.grant.ask, now()
    wanted = replace(
        last,
        lease=f"{call.record.request_id}.{len(call.record.attempts)}-{number}",
        input_tokens=estimate,
        first=False,
        max_wait=max(0, min(patience_of(call), call.deadline - began)),
        worst_case=max(0, route.cap.worst_case - so_far.cost),
    )
    try:
        verdict = await traffic.admit(wanted)
    finally:
        call.queued += now() - began
    if isinstance(verdict, Grant):
        attempt.grant, call.record.waited_for = verdict, verdict.waited_for or call.record.waited_for
        return
    message = f"There is no room for the rest of this batch under {verdict.limit}. Try again with fewer texts."
    no_room = gateway_error("rate_limited", message, retry_after=verdict.retry_after or 1)
    error = over_budget(call, route, verdict.budget) if verdict.budget else no_room
    raise Failure(error, verdict.reason, Remedy.NONE if verdict.any_target else Remedy.ELSEWHERE, "neutral")
