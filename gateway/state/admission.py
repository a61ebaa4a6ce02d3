"""Gets one claim admitted: at once, after a wait in the queue, or not at all."""

from gateway.config.policy import QueueLimits
from gateway.model.clock import Clock
from gateway.state.asks import Ask, Grant, Refusal
from gateway.state.claims import Block, Claim, Store
from gateway.state.lines import Line, Waiter
from gateway.state.queue import Queue
from gateway.state.routes import Route

# For a wait that nobody can know, such as for a slot.
_GUESSED_RETRY_AFTER = 1


class Admission:
    def __init__(self, store: Store, queue: Queue, limits: QueueLimits, clock: Clock) -> None:
        self.limits = limits
        self._store = store
        self._queue = queue
        self._now = clock.now
        self._reserving: dict[str, int] = {}  # calls in flight, by the key of a tenant's or user's token bucket

    async def admit(self, ask: Ask, claim: Claim, route: Route) -> Grant | Refusal:
        queue = self._queue
        start = self._now()
        waiter = queue.waiter(ask, claim) if queue.calls else None
        if waiter and (line := queue.line_ahead_of(waiter)):
            # A call whose target is down should fall back now, and not when it gets to the front.
            known = self._store.known_block(claim.route)
            if known and self._is_hopeless(known, known.wait, ask.max_wait):
                return _refusal(known, 0, 0, route)
            block, wait = line.block, line.least_wait(waiter, start)
            if refusal := self._turn_away(ask, block, wait, route):
                return refusal
            queue.join(waiter, line)
            return await self._wait(ask, waiter, block, route, start)

        nudges = queue.nudges
        if (answer := await self._store.admit(claim)) is None:
            return self._grant(ask, claim, 0, None)
        waiter = waiter or queue.waiter(ask, claim)
        wait = answer.wait if answer.retry_after else 0
        # With Redis, a whole burst has asked before the first of it is told to wait.
        if (line := queue.line_ahead_of(waiter)) and line.block.gate is answer.gate:
            wait = max(wait, line.least_wait(waiter, self._now()))
        if refusal := self._turn_away(ask, answer, wait, route):
            return refusal
        queue.hold(waiter, answer, nudges)
        return await self._wait(ask, waiter, answer, route, start)

    def count_reserving(self, claim: Claim, change: int) -> None:
        for gate, _ in claim.costs:
            if gate.callers and gate.rate and gate.kind != "rpm":
                if count := self._reserving.get(gate.key, 0) + change:
                    self._reserving[gate.key] = count
                else:
                    del self._reserving[gate.key]

    async def _wait(self, ask: Ask, waiter: Waiter, block: Block, route: Route, start: float) -> Grant | Refusal:
        queue = self._queue
        deadline = start + ask.max_wait
        try:
            while await queue.turn(waiter, deadline - self._now()):
                nudges = queue.nudges
                if (answer := await self._store.admit(waiter.claim)) is None:
                    name = block.gate.name if block.gate else f"{route.owner} pause"
                    return self._grant(ask, waiter.claim, self._now() - start, name)
                block, now = answer, self._now()
                wait = block.wait if block.retry_after else 0
                if self._is_hopeless(block, wait, deadline - now):
                    return _refusal(block, wait, now - start, route)
                queue.hold(waiter, block, nudges)
            line = waiter.flow.line if waiter.flow else None
        finally:
            queue.leave(waiter)
        now = self._now()
        if line:
            return _refusal(line.block, max(line.least_wait(waiter, now), _due_in(line, now)), now - start, route)
        return _refusal(block, 0, now - start, route)

    def _turn_away(self, ask: Ask, block: Block, wait: float, route: Route) -> Refusal | None:
        if self._is_hopeless(block, wait, ask.max_wait):
            return _refusal(block, wait, 0, route)
        return self.refuse_if_full(ask, wait)

    def refuse_if_full(self, ask: Ask, wait: float) -> Refusal | None:
        if self._queue.calls >= self.limits.max_calls:
            full = f"{self.limits.max_calls} calls"
        elif self._queue.bytes + ask.size > self.limits.max_bytes:
            full = f"{self.limits.max_bytes} bytes"
        else:
            return None
        return Refusal("queue_full", f"the {full} that may wait in the queue", wait or _GUESSED_RETRY_AFTER, 0, True)

    def _is_hopeless(self, block: Block, wait: float, time_left: float) -> bool:
        if time_left <= 0 or block.reason in ("circuit_open", "state_unavailable", "over_budget"):
            return True
        # Calls in flight usually give most of their output caps back, long before the bucket would refill.
        return wait > time_left and not (block.gate and block.gate.key in self._reserving)

    def _grant(self, ask: Ask, claim: Claim, waited: float, waited_for: str | None) -> Grant:
        self.count_reserving(claim, 1)
        return Grant(waited, waited_for, ask, claim, self._now())


def _due_in(line: Line, now: float) -> float:
    return line.due - now if line.block.retry_after else 0


def _refusal(block: Block, wait: float, waited: float, route: Route) -> Refusal:
    if block.gate:
        retry_after = wait if wait > 0 else _GUESSED_RETRY_AFTER
        return Refusal("rate_limited", block.gate.words, retry_after, waited, block.gate.callers)
    if block.reason == "over_budget":
        return Refusal(block.reason, "a budget", None, waited, False)
    if block.reason == "state_unavailable":
        return Refusal(block.reason, "the shared state in Redis", block.retry_after, waited, True)
    if block.reason == "circuit_open":
        return Refusal(block.reason, f"the open circuit of {route.owner}", block.retry_after, waited, False)
    # `wait` runs to the next probe, and the pause may go on after that.
    beyond_probe = (block.retry_after or 0) - block.wait
    retry_after = (wait or block.wait) + beyond_probe
    return Refusal(block.reason, f"the pause that {route.owner} asked for", retry_after, waited, False)
