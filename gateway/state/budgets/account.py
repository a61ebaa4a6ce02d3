"""An account is one scope's spend in one period, as this worker knows it. Budgets over the same calls share one."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gateway.model.budget import Budget
from gateway.model.money import Money
from gateway.state.budgets.terms import Standing


class Subject(NamedTuple):
    """In the order that `ReadSpent` takes."""

    tenant: str | None
    field: str | None
    value: str | None
    start: int
    end: int
    upper_bounds: bool


class Cap(NamedTuple):
    budget: Budget
    limit: Money  # with its top-ups


@dataclass(slots=True, eq=False)
class Account:
    """Every figure of spend is one that the truth cannot be below, so two of them merge by taking the larger."""

    subject: Subject
    key: str
    serial: int
    caps: tuple[Cap, ...] = ()
    tightest: Cap | None = None  # of those that refuse
    caps_from: tuple[int, tuple[Budget, ...]] = (-1, ())
    is_one_of_many: bool = False  # only `each` budgets need it, so callers decide how many there are
    users: int = 0  # calls that have it in hand

    here: Money = 0  # spent by the workers that write to this worker's ledger
    own: Money = 0  # the part that this worker settled
    unbooked: Money = 0  # the part of that whose calls have not reached the ledger
    held: Money = 0  # by this worker

    # As of Redis's last word.
    elsewhere: dict[str, Money] = field(default_factory=dict)  # spent, by ledger
    base: Money = 0  # the part of `here` that no worker has reported as its own
    counted: Money = 0  # what Redis had for this worker's ledger
    heard: Money = 0  # the part of `own` that it has confirmed
    others_held: Money = 0
    held_then: Money = 0
    own_then: Money = 0
    spent_then: Money = 0
    lapses: int | None = None  # how often holds have expired
    last_notice: int = 0  # `Accounts.notices` when Redis last announced a change in it

    # Readings of the ledger.
    first_reading: Money | None = None
    reading: asyncio.Task[None] | None = None
    read_after_doubt: int = -1
    read_at: float = 0  # when the next is due
    read_every: float = 0
    is_suspect: bool = False  # the next follows up a doubt or a failure

    told: tuple[str, ...] = ()  # the alerts that have been raised
    alert_at: Money | float = 0  # no alert is due below this spend

    @property
    def spent(self) -> Money:
        return self.here + sum(self.elsewhere.values()) if self.elsewhere else self.here

    def room(self, limit: Money, workers: int) -> Money:
        """`workers` is above 1 while Redis is away: each may then use its share of what was left at the last word."""
        left = limit - self.spent - self.others_held - self.held
        if workers == 1:
            return left
        used = self.own - self.own_then + self.held - self.held_then
        return min(left, (limit - self.spent_then - self.others_held - self.held_then) // workers - used)

    def could_fit(self, amount: Money, limit: Money, workers: int) -> bool:
        """If the holds that this worker can see the end of came to nothing."""
        if workers == 1:
            return amount <= limit - self.spent
        return amount <= self.room(limit, workers) + self.held

    def standing(self, cap: Cap, workers: int) -> Standing:
        budget, limit = cap
        start, end = (datetime.fromtimestamp(at, budget.timezone) for at in (self.subject.start, self.subject.end))
        left, held = max(0, self.room(limit, workers)), self.held + self.others_held
        is_share = left < self.room(limit, 1)
        return Standing(budget, self.subject.value, limit, self.spent, held, left, start, end, is_share)


def find_short(accounts: Sequence[Account], amount: Money, workers: int) -> Account | None:
    """An account with no room for the amount: by preference one where waiting cannot help."""
    short = None
    for account in accounts if amount else ():
        if (cap := account.tightest) and amount > account.room(cap.limit, workers):
            if not account.could_fit(amount, cap.limit, workers):
                return account
            short = short or account
    return short


def size_hold(accounts: Sequence[Account], worst_case: Money, least_cost: Money, workers: int) -> Money:
    """The worst case if it fits. Otherwise the least cost and half of the room beyond it, so other calls keep some."""
    room = worst_case
    for account in accounts if least_cost < worst_case else ():
        if cap := account.tightest:
            room = min(room, account.room(cap.limit, workers))
    return worst_case if room == worst_case else least_cost + max(0, room - least_cost) // 2
