"""Keeps an eye on the caller while the call waits for anything else."""

import asyncio
import math

from gateway.pipeline.call import Call
from gateway.pipeline.downstream import ClientDisconnected


class DownstreamWatch:
    """Ends the call when its caller leaves, and fills a stream's silences with heartbeats.

    An attempt whose usage is about to come is first given the time to read it.
    """

    __slots__ = ("_beat", "_call", "_hang_up", "_timer")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._timer: asyncio.TimerHandle | None = None
        self._hang_up: asyncio.TimerHandle | None = None
        self._beat: asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        call = self._call
        call.downstream.when_left(self._on_left)
        if call.request.stream and call.policy.heartbeat:
            self._set_timer(call.policy.heartbeat)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._call.downstream.when_left(None)
        if self._timer:
            self._timer.cancel()
        if self._beat:
            self._beat.cancel()
        if self._hang_up:
            self._hang_up.cancel()
        if kind is None and self._call.disconnected:
            raise ClientDisconnected

    def _on_left(self) -> None:
        call = self._call
        call.disconnected = True
        seconds = call.seconds_to_read_on() if call.seconds_to_read_on else 0
        if not seconds:
            call.interrupt(ClientDisconnected())
        elif seconds < math.inf:
            self._hang_up = asyncio.get_running_loop().call_later(seconds, call.interrupt, ClientDisconnected())

    def _set_timer(self, every: float) -> None:
        since = self._call.reply.silent_since
        wait = min(every, since + every - self._call.runtime.clock.now())
        self._timer = asyncio.get_running_loop().call_later(wait, self._wake, every, since)

    def _wake(self, every: float, since: float) -> None:
        reply, now = self._call.reply, self._call.runtime.clock.now()
        if reply.silent_since == since <= now:
            reply.silent_since = now
            if self._beat is None or self._beat.done():
                self._beat = asyncio.create_task(reply.send_heartbeat())
        self._set_timer(every)
