"""Puts what kept a call out into words, and into a name for records and metrics."""

from gateway.model.record import BUDGET_LIMIT, LimitId
from gateway.state.admission import Refusal
from gateway.state.limits.store import Blocker
from gateway.state.limits.targets import TargetState
from gateway.state.queue.capacity import QueueBound, QueueCapacity

# For a wait that nobody can know, such as for a slot.
_GUESSED_RETRY_AFTER = 1


def name_of(block: Blocker, route: TargetState) -> LimitId:
    if block.gate:
        return block.gate.id
    if block.reason == "over_budget":
        return BUDGET_LIMIT
    if block.reason == "state_unavailable":
        return LimitId("worker state", "gateway", "redis")
    kind = "circuit" if block.reason == "circuit_open" else "pause"
    return LimitId(f"{route.label} {kind}", "target", kind, route.provider)


def blocked(block: Blocker, wait: float, waited: float, route: TargetState) -> Refusal:
    name = name_of(block, route)
    if block.gate:
        retry_after = wait if wait > 0 else _GUESSED_RETRY_AFTER
        gate = block.gate
        return Refusal("rate_limited", gate.description, name, retry_after, waited, gate.callers)
    if block.reason == "over_budget":
        return Refusal(block.reason, "a budget", name, None, waited, False)
    if block.reason == "state_unavailable":
        return Refusal(block.reason, "the shared state in Redis", name, block.retry_after, waited, True)
    if block.reason == "circuit_open":
        return Refusal(block.reason, f"the open circuit of {route.owner}", name, block.retry_after, waited, False)
    # `wait` runs to the next probe, and the pause may go on after that.
    beyond_probe = (block.retry_after or 0) - block.wait
    retry_after = (wait or block.wait) + beyond_probe
    return Refusal(block.reason, f"the pause that {route.owner} asked for", name, retry_after, waited, False)


def crowded_out(room: QueueCapacity, measure: QueueBound, block: Blocker, wait: float, waited: float) -> Refusal:
    """Another target may need no wait at all, unless the call was held up by its tenant's or user's limit."""
    description = f"the {room.most(measure)} {measure} that may wait in the queue"
    applies_to_all_targets = bool(block.gate and block.gate.callers)
    return Refusal(
        "queue_full",
        description,
        LimitId(f"worker queued_{measure}", "gateway", "queue"),
        wait or _GUESSED_RETRY_AFTER,
        waited,
        applies_to_all_targets,
    )
