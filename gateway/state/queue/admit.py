"""Gets one claim admitted: at once, after a wait in the queue, or not at all."""

from functools import partial

from gateway.model.clock import Clock
from gateway.model.record import LimitId
from gateway.state.admission import AdmissionRequest, Permit, Refusal
from gateway.state.limits.store import OVER_BUDGET, Blocker, BudgetReserver, LimitStore, Reservation, health_blocker
from gateway.state.limits.targets import TargetState
from gateway.state.queue.capacity import QueueSlot
from gateway.state.queue.lanes import QueueLane, Waiter
from gateway.state.queue.scheduler import WaitQueue, wake
from gateway.state.refusals import blocked, crowded_out, name_of


class QueuedAdmission:
    holds: BudgetReserver  # set by the budgets, which are made later

    def __init__(self, store: LimitStore, queue: WaitQueue, clock: Clock) -> None:
        self._store = store
        self._queue = queue
        self._now = clock.now
        self._reserving: dict[str, int] = {}  # calls in flight, by the key of a tenant's or user's token bucket

    async def admit(self, request: AdmissionRequest, claim: Reservation, route: TargetState) -> Permit | Refusal:
        queue = self._queue
        start = self._now()
        waiter = queue.waiter(request, claim) if queue.room.calls else None
        if waiter and (line := queue.line_ahead_of(waiter)):
            # A call whose target is down should fall back now, and not when it gets to the front.
            health = self._store.health(claim.route)
            known = health and health_blocker(health, claim, start)
            if known and self._is_hopeless(known, known.wait, request.max_wait):
                return blocked(known, 0, 0, route)
            block, wait = line.block, line.least_wait(waiter, start)
            if isinstance(seat := self._seat(request, waiter, block, wait, route), Refusal):
                return seat
            queue.join(waiter, line)
            return await self._wait(request, waiter, seat, block, route, start)

        nudges = queue.nudges
        if (answer := await self._take(claim)) is None:
            return self._grant(request, claim, route, 0, None)
        waiter = waiter or queue.waiter(request, claim)
        wait = answer.wait if answer.retry_after else 0
        # With Redis, a whole burst has asked before the first of it is told to wait.
        if (line := queue.line_ahead_of(waiter)) and line.block.gate is answer.gate:
            wait = max(wait, line.least_wait(waiter, self._now()))
        if isinstance(seat := self._seat(request, waiter, answer, wait, route), Refusal):
            return seat
        queue.hold(waiter, answer, nudges)
        return await self._wait(request, waiter, seat, answer, route, start)

    def count_reserving(self, claim: Reservation, change: int) -> None:
        for gate, _ in claim.costs:
            if not gate.callers:
                break  # Theirs come first.
            if gate.counts_input or gate.counts_output:
                if count := self._reserving.get(gate.key, 0) + change:
                    self._reserving[gate.key] = count
                else:
                    del self._reserving[gate.key]

    async def _take(self, claim: Reservation) -> Blocker | None:
        """Take the claim's hold and its share of each limit, or none of them."""
        if not claim.accounts:
            return await self._store.admit(claim)
        if not await self.holds.reserve(claim):
            return OVER_BUDGET
        block: Blocker | None = OVER_BUDGET
        try:
            block = await self._store.admit(claim)
            return block
        finally:
            if block:
                self.holds.release(claim)

    async def _wait(
        self,
        request: AdmissionRequest,
        waiter: Waiter,
        seat: QueueSlot,
        block: Blocker,
        route: TargetState,
        start: float,
    ) -> Permit | Refusal:
        queue = self._queue
        deadline = start + request.max_wait
        try:
            while not seat.lost_for and await queue.turn(waiter, deadline - self._now()):
                nudges = queue.nudges
                if (answer := await self._take(waiter.claim)) is None:
                    return self._grant(request, waiter.claim, route, self._now() - start, name_of(block, route))
                block, now = answer, self._now()
                wait = block.wait if block.retry_after else 0
                if self._is_hopeless(block, wait, deadline - now):
                    return blocked(block, wait, now - start, route)
                queue.hold(waiter, block, nudges)
            line = waiter.flow.line if waiter.flow else None
        finally:
            queue.room.leave(seat)
            queue.leave(waiter)
        now, wait = self._now(), 0
        if line:
            block, wait = line.block, max(line.least_wait(waiter, now), _due_in(line, now))
        if seat.lost_for:
            return crowded_out(queue.room, seat.lost_for, block, wait, now - start)
        return blocked(block, wait, now - start, route)

    def _seat(
        self, request: AdmissionRequest, waiter: Waiter, block: Blocker, wait: float, route: TargetState
    ) -> QueueSlot | Refusal:
        if self._is_hopeless(block, wait, request.max_wait):
            return blocked(block, wait, 0, route)
        room, seat = self._queue.room, QueueSlot(request.tenant.name, request.size, partial(wake, waiter))
        return crowded_out(room, full, block, wait, 0) if (full := room.take(seat)) else seat

    def _is_hopeless(self, block: Blocker, wait: float, time_left: float) -> bool:
        if time_left <= 0 or block.reason in ("circuit_open", "state_unavailable", "over_budget"):
            return True
        # Calls in flight usually give most of their output caps back, long before the bucket would refill.
        return wait > time_left and not (block.gate and block.gate.key in self._reserving)

    def _grant(
        self,
        request: AdmissionRequest,
        claim: Reservation,
        route: TargetState,
        waited: float,
        waited_for: LimitId | None,
    ) -> Permit:
        self.count_reserving(claim, 1)
        return Permit(waited, waited_for, request, claim, route, self._now())


def _due_in(line: QueueLane, now: float) -> float:
    return line.due - now if line.block.retry_after else 0
