"""One worker's waiting calls: who asks the store next, and when. lines.py has the order."""

import asyncio
import itertools
import math

from gateway.config.policy import QueueLimits
from gateway.model.clock import Clock
from gateway.state.admission import AdmissionRequest
from gateway.state.limits.store import Blocker, Reservation
from gateway.state.queue.capacity import QueueCapacity
from gateway.state.queue.lanes import FlowKey, QueueFlow, QueueLane, TenantPriority, Waiter, add_load

# Timers are rounded to a millisecond, and one that fires early costs a wasted question.
_TIMER_SLACK = 0.001
_MOST_NUDGES = 10_000


class WaitQueue:
    def __init__(self, limits: QueueLimits, clock: Clock) -> None:
        self.room = QueueCapacity(limits)
        self.nudges = 0
        self._now = clock.now
        self._arrivals = itertools.count()
        self._lines: dict[str, QueueLane] = {}
        self.awaited = self._lines.keys()
        self._flows: dict[FlowKey, QueueFlow] = {}
        self._nudged: dict[str, int] = {}
        self._all_nudged = 0

    def waiter(self, request: AdmissionRequest, claim: Reservation) -> Waiter:
        scopes = tuple(dict.fromkeys([*(gate.scope for gate, _ in claim.costs), claim.route]))
        return Waiter(
            claim, TenantPriority(request.batch, request.tenant.name), not request.first, next(self._arrivals), scopes
        )

    def line_ahead_of(self, waiter: Waiter) -> QueueLane | None:
        """The line that the call would jump by asking now."""
        flow = self._flows.get(waiter.flow_key)
        if flow and flow.first is not waiter:
            return flow.line
        for scope in waiter.scopes:
            if (line := self._lines.get(scope)) and line.is_ahead_of(waiter):
                return line
        return None

    def join(self, waiter: Waiter, line: QueueLane) -> None:
        flow = waiter.flow = self._flows.setdefault(waiter.flow_key, QueueFlow(waiter.party))
        flow.waiters[waiter] = None
        add_load(flow.load, waiter.load, 1)
        if flow.line:
            flow.line.change_load(flow.party, waiter.load, 1)
        else:
            line.add(flow)

    def hold(self, waiter: Waiter, block: Blocker, nudges_before: int) -> None:
        """The store said no. `nudges_before` is `nudges` as it was when the call asked."""
        scope = block.gate.scope if block.gate else waiter.claim.route
        due = self._now() + block.wait
        line = self._lines.get(scope) or self._lines.setdefault(scope, QueueLane(scope, block, due))
        waiter.called = False
        former = waiter.flow.line if waiter.flow else None
        if waiter.flow is None:
            self.join(waiter, line)
        elif former and former is not line:
            former.remove(waiter.flow)
            line.add(waiter.flow)
        # An answer that crossed with a nudge may be out of date already.
        is_fresh = max(self._nudged.get(scope, 0), self._all_nudged) <= nudges_before
        if line.head and line.head.first is waiter:
            self._rouse(line)
            line.block, line.due = block, due
            if is_fresh:
                line.sleeper = waiter
                if math.isfinite(block.wait):
                    line.timer = asyncio.get_running_loop().call_later(block.wait + _TIMER_SLACK, self._ring, line)
        self._advance(line)
        if former and former is not line:
            self._advance(former)

    def leave(self, waiter: Waiter) -> None:
        flow, waiter.flow = waiter.flow, None
        if flow is None or (line := flow.line) is None:
            return
        if flow.first is waiter:
            line.remove(flow)
        else:
            line.change_load(flow.party, waiter.load, -1)
        del flow.waiters[waiter]
        add_load(flow.load, waiter.load, -1)
        if not flow.waiters:
            del self._flows[waiter.flow_key]
        elif flow.line is None:
            line.add(flow)
        self._advance(line)

    async def turn(self, waiter: Waiter, seconds: float) -> bool:
        """Whether the call's turn to ask came in time."""
        if not waiter.called:
            loop = asyncio.get_running_loop()
            waiter.wake = loop.create_future()
            timer = loop.call_later(seconds + 2 * _TIMER_SLACK, wake, waiter)
            try:
                await waiter.wake
            finally:
                timer.cancel()
        return waiter.called

    def nudge(self, scope: str) -> None:
        self.nudges += 1
        if len(self._nudged) >= _MOST_NUDGES:
            self._nudged.clear()
            self._all_nudged = self.nudges
        self._nudged[scope] = self.nudges
        if line := self._lines.get(scope):
            self._ring(line)

    def nudge_all(self) -> None:
        self._all_nudged = self.nudges = self.nudges + 1
        for line in list(self._lines.values()):
            self._ring(line)

    def _ring(self, line: QueueLane) -> None:
        self._rouse(line)
        self._advance(line)

    def _rouse(self, line: QueueLane) -> None:
        if line.timer:
            line.timer.cancel()
        line.sleeper = line.timer = None

    def _advance(self, line: QueueLane) -> None:
        """Calls the head of the line, or sends it to stand behind a call that is before it elsewhere."""
        while flow := line.head:
            waiter = flow.first
            if waiter.called or waiter is line.sleeper:
                return
            self._rouse(line)
            if (other := self.line_ahead_of(waiter)) is None:
                waiter.called = True
                wake(waiter)
                return
            line.remove(flow)
            other.add(flow)
        self._rouse(line)
        if self._lines.get(line.scope) is line:
            del self._lines[line.scope]


def wake(waiter: Waiter) -> None:
    if waiter.wake and not waiter.wake.done():
        waiter.wake.set_result(None)
