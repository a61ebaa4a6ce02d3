"""The last phase, which every call reaches once. It never waits, so nothing can cancel it."""

import orjson

from gateway.model.errors import CallError
from gateway.model.money import format_money
from gateway.model.record import Outcome
from gateway.pipeline.call import Call, milliseconds
from gateway.pipeline.downstream import ClientDisconnected
from gateway.telemetry.hooks import CompletedCall, run_completion_hooks


def settle(call: Call, ending: CallError | ClientDisconnected | None) -> None:
    record, runtime = call.record, call.runtime
    runtime.calls.discard(call)
    call.slot.release(was_refused=ending is not None and not record.attempts)
    record.outcome = _outcome(call, ending)
    record.status = call.reply.status or (200 if ending is None else None)
    if isinstance(ending, CallError):
        record.status = call.reply.status or ending.status
        record.error_code = ending.code or ending.provider_code or ending.provider_type or f"http_{ending.status}"
    record.duration_ms = call.milliseconds_since(call.started)
    record.queued_ms = milliseconds(call.queued_seconds)
    line = orjson.dumps(record.to_json())
    runtime.ledger.finish(record.request_id, record.tenant, line)
    if call.spender or record.attempts:
        runtime.admission.note_recorded(record.request_id)
    completed = CompletedCall(record, line, call.policy, call.downstream.headers.get(b"traceparent"))
    run_completion_hooks(runtime.completion_hooks, completed)
    if (record.attempts or ending is None) and (not record.stream or ending):
        call.reply.headers["x-gateway-cost"] = format_money(record.cost)


def _outcome(call: Call, ending: CallError | ClientDisconnected | None) -> Outcome:
    if ending is None:
        return "ok"
    if isinstance(ending, ClientDisconnected):
        return "cancelled"
    if ending.code == "provider_timeout":
        return "timeout"
    return "error" if call.record.attempts or ending.code == "internal_error" else "refused"
