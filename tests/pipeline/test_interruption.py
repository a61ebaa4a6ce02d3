"""A call can be interrupted at any turn of the event loop."""

import asyncio

import pytest

from gateway.pipeline.downstream import ClientDisconnected
from tests.pipeline.rig import FIRST
from tests.support.policies import policy_for


@pytest.mark.parametrize("stream", [False, True])
async def test_calls_that_end_at_any_turn_leave_nothing_and_pay_only_if_they_were_sent(rig, stream):
    gateway, outcomes = rig(policy_for(FIRST, provider={"limits": {"concurrency": 2}})), set()
    for turns in range(1, 30):
        gateway.heard.clear()
        calls = asyncio.gather(*(gateway.call(stream=stream) for _ in range(3)))
        for _ in range(turns):
            await asyncio.sleep(0)
        for call in list(gateway.runtime.calls):
            call.interrupt(ClientDisconnected())
        records = [call.record for call in await calls]
        assert sum(record["cost"] != "0" for record in records) == len(gateway.heard)
        assert not any(record["queued_ms"] for record in records)
        assert (gateway.runtime.capacity.calls, gateway.runtime.capacity.memory) == (0, 0)
        outcomes |= {(record["outcome"], len(record["attempts"]), record["usage_source"]) for record in records}
    assert {("cancelled", 0, "none"), ("cancelled", 1, "estimated"), ("ok", 1, "reported")} <= outcomes
