"""Journals the calls that have made no attempt yet, such as those in a queue.

Otherwise a report would call a period final while one of its calls was still waiting, and a crash would leave no trace
of such a call. Most calls make an attempt or end within a moment, and cost nothing here.
"""

import asyncio

import orjson

from gateway.pipeline.runtime import Runtime

INTERVAL = 0.5
_CALLS_BETWEEN_YIELDS = 100


async def journal_waiting_calls(runtime: Runtime) -> None:
    """Journal the waiting calls twice a second, until cancelled."""
    while True:
        moment = runtime.clock.wall() - INTERVAL
        if await _journal_calls_before(runtime, moment):
            runtime.ledger.note_calls_journaled(until=moment)
        await asyncio.sleep(INTERVAL)


async def _journal_calls_before(runtime: Runtime, moment: float) -> bool:
    """Journal the calls in flight that began before this moment. Return False if the journal refused one."""
    ledger = runtime.ledger
    waiting = [
        call
        for call in runtime.calls
        if call.record.started_at < moment and not ledger.has_begun(call.record.request_id)
    ]
    for count, call in enumerate(waiting, 1):
        record = call.record
        # The call may have ended or made an attempt while this task was yielding to others.
        is_waiting = call in runtime.calls and not ledger.has_begun(record.request_id)
        if is_waiting and not ledger.begin(record.request_id, orjson.dumps(record.to_json())):
            return False
        if count % _CALLS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)
    return True
