"""Shows a burst of calls being queued, so that the provider's rate limit is never hit."""

import time

from gateway.demo.client import SceneFailed
from gateway.demo.context import SceneContext, gather_answered

_CALLS = 40
_REPORT = "Sales rose in the north and fell in the south. " * 40


async def play(context: SceneContext) -> None:
    provider = context.model("summaries").targets[0].provider
    rpm = provider.simulation and provider.simulation.rpm
    quota = f"refuses more than {rpm / 60:g} a second" if rpm else "has no quota"
    context.say(f"globex sends {_CALLS} batch calls at once to `{provider.name}`, which {quota}.")
    options = {"user": "nightly-job", "tags": {"feature": "summaries"}, "priority": "batch"}
    began = time.monotonic()
    replies = await gather_answered(
        context.chat("globex", "summaries", f"Summarise report {number}: {_REPORT}", options)
        for number in range(_CALLS)
    )
    took = time.monotonic() - began
    records = await context.client.records(replies)
    waits = [record["queued_ms"] / 1000 for record in records if record["waited_for"]]
    queued = f"The gateway queued {len(waits)}, for up to {max(waits):.1f} s." if waits else "None had to queue."
    context.say(f"All {len(replies)} were answered in {took:.1f} s. {queued}")
    attempts = [attempt["status"] for record in records for attempt in record["attempts"]]
    outcome = f"The provider got {len(attempts)} requests, and refused {attempts.count(429)} with a 429."
    if 429 in attempts or not waits:
        raise SceneFailed(outcome)
    context.say(outcome)
