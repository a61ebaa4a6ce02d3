"""A tenant's and a user's slots belong to the call, so that one that fails can still fall back."""

from gateway.state.claims import Amounts, Claim, Store
from gateway.state.gates import Gate


class KeptSlots:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Every call that has such slots, with those from its ended attempts. They stay under the lease that took them.
        self._calls: dict[str, list[Claim]] = {}

    def still_needed(self, request_id: str, costs: Amounts) -> Amounts:
        kept = {gate.key for claim in self._calls.get(request_id, ()) for gate, _ in claim.costs}
        return [(gate, cost) for gate, cost in costs if gate.key not in kept]

    def note_grant(self, request_id: str) -> None:
        self._calls.setdefault(request_id, [])

    def take_from(self, claim: Claim) -> Claim | None:
        """Moves the slots to a claim of their own, unless the call is over already."""
        kept = self._calls.get(claim.request_id)
        slots = [(gate, cost) for gate, cost in claim.costs if _is_the_calls(gate)]
        if kept is None or not slots:
            return None
        claim.costs = [(gate, cost) for gate, cost in claim.costs if not _is_the_calls(gate)]
        kept.append(Claim(claim.request_id, claim.lease, claim.route, claim.circuit, slots))
        return kept[-1]

    def release(self, request_id: str) -> None:
        for claim in self._calls.pop(request_id, ()):
            self._store.release(claim)


def _is_the_calls(gate: Gate) -> bool:
    return gate.callers and not gate.rate
