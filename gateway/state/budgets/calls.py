"""The calls that the ledger does not have yet. Those under no budget are here too, since one may be added."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gateway.model.money import Money
from gateway.state.budgets.account import Account
from gateway.state.budgets.types import Spender
from gateway.state.limits.store import Reservation

MOST_CALLS = 100_000


class OpenCall(Struct, eq=False):
    spender: Spender
    accounts: tuple[Account, ...]
    claims: list[Reservation]  # in flight
    cost: Money = 0  # of its settled attempts
    upper_bound: Money = 0
    is_booked: bool = False

    def counted_in(self, account: Account) -> Money:
        return self.upper_bound if account.subject.upper_bounds else self.cost

    def join(self, accounts: Sequence[Account]) -> list[Account]:
        """Brings what it has spent and holds to the accounts that it was not in, and returns those."""
        new = [account for account in accounts if account not in self.accounts]
        for account in new:
            account.users += 1
            self._add(account, self.counted_in(account))
        self.accounts += tuple(new)
        for claim in self.claims:
            for account in self.accounts:
                if account not in claim.accounts:
                    account.held += claim.held
                    claim.accounts = (*claim.accounts, account)
        return new

    def settle(self, claim: Reservation, cost: Money, upper_bound: Money) -> None:
        self.claims.remove(claim)
        self.cost += cost
        self.upper_bound += upper_bound
        for account in claim.accounts:
            account.held -= claim.held
            self._add(account, upper_bound if account.subject.upper_bounds else cost)

    def book(self) -> None:
        self.is_booked = True
        for account in self.accounts:
            account.users -= 1
            account.unbooked -= self.upper_bound if account.subject.upper_bounds else self.cost

    def _add(self, account: Account, amount: Money) -> None:
        account.own += amount
        if not self.is_booked:
            account.unbooked += amount


class OpenCalls:
    def __init__(self) -> None:
        self._calls: OrderedDict[str, OpenCall] = OrderedDict()

    def __iter__(self) -> Iterator[OpenCall]:
        return iter(self._calls.values())

    def oldest_start(self) -> float:
        """When the call that was admitted first began."""
        return next((call.spender.at for call in self), math.inf)

    def add(self, claim: Reservation, spender: Spender) -> OpenCall:
        """A first attempt brings the call into its accounts. After a later one, `join` does."""
        if (call := self._calls.get(claim.request_id)) is not None:
            call.claims.append(claim)
            return call
        call = self._calls[claim.request_id] = OpenCall(spender, claim.accounts, [claim])
        for account in claim.accounts:
            account.users += 1
        if len(self._calls) > MOST_CALLS:
            self._calls.popitem(last=False)[1].book()
        return call

    def book(self, request_id: str) -> None:
        if call := self._calls.pop(request_id, None):
            call.book()
