"""Keeps an eye on the caller while the call waits for anything else."""

import asyncio

from gateway.pipeline.call import Call
from gateway.pipeline.caller import CallerLeft


async def watch_caller(call: Call) -> None:
    if call.request.stream and call.policy.heartbeat:
        await _beat_until_left(call, call.policy.heartbeat)
    else:
        await call.caller.left()
    call.interrupt(CallerLeft())


async def _beat_until_left(call: Call, every: float) -> None:
    reply, now = call.reply, call.runtime.clock.now
    while True:
        since = reply.silent_since
        try:
            async with asyncio.timeout(min(every, since + every - now())):
                return await call.caller.left()
        except TimeoutError:
            if reply.silent_since == since <= now():
                await reply.send_heartbeat()
