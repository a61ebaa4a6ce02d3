"""An account is one scope's spend in one period, as this worker knows it. Budgets over the same calls share one.

With Redis, each worker has a ceiling in an account: its spend, its holds and an allowance for further holds. The
ceilings together stay within the limit, and a worker never passes its own, so it can go on when Redis is away.
"""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gateway.model.budget import Budget
from gateway.model.money import Money
from gateway.state.budgets.records import FINAL, LedgerBaseline, RunningTotal, WorkerRecord
from gateway.state.budgets.types import AccountScope, BudgetStatus

# The workers' allowances together are at most one part in this many of what is left.
ALLOWANCE_PARTS = 4


class BudgetLimit(NamedTuple):
    budget: Budget
    limit: Money  # with its top-ups


@dataclass(slots=True, eq=False)
class Account:
    """`recount` must follow a change in `totals`, `earlier` or the worker's peers."""

    key: str
    end: int  # of its period
    family: str  # the same for all periods and values of a budget
    is_one_of_many: bool  # only `each` budgets need it, so callers decide how many there are
    worker: WorkerRecord
    subject: AccountScope = AccountScope(None, None, None, 0, 0, False, False)  # noqa: RUF009  # set at its first use
    caps: tuple[BudgetLimit, ...] = ()
    tightest: BudgetLimit | None = None  # of those that refuse
    caps_from: tuple[int, tuple[Budget, ...]] = (-1, ())
    users: int = 0  # calls that have it in hand

    # This worker's running total.
    name: str = field(default_factory=lambda: secrets.token_hex(6))
    version: int = 0  # 0 until it is first sent to Redis
    own: Money = 0  # settled
    unbooked: Money = 0  # the part of that whose calls have not reached the journal
    drained: Money = 0  # the part that is known to be in the database
    draining: tuple[float, Money] = (0, 0)  # a moment, and the part that had reached the journal by then
    held: Money = 0
    wanted: Money = 0  # by calls that are asking Redis for a higher ceiling
    ceiling: Money = 0
    ceiling_limit: Money = 0  # the limit under which the ceiling was given
    saved: Money = 0  # the disk says that `own` and `held` together are at most this
    saved_slack: Money = 0  # by how much that may be too high
    recalled_at: float | None = None  # when a call last needed the room that allowances take
    may_start: bool = True  # the other workers leave this one its starting allowance

    # The other records, as of Redis's last reply, and their sums.
    totals: dict[str, RunningTotal] = field(default_factory=dict)
    earlier: dict[str, LedgerBaseline] = field(default_factory=dict)  # by ledger
    in_redis: dict[str, int] = field(default_factory=dict)  # the version of each field that Redis had
    exchanges: int = 0
    others_spent: Money = 0
    others_held: Money = 0  # includes the next two
    unread: Money = 0  # may have been spent, which only a reading of the ledger can tell
    out_of_reach: Money = 0  # the holds and allowances of silent workers
    allowances: Money = 0  # of the workers that can give them back

    # Readings of the ledger.
    is_stale: bool = False  # its budget was out of the policy for a while
    opening: Money | None = None  # the last reading, if the other workers knew of this one by then
    first_reading: Money | None = None
    reading: asyncio.Task[None] | None = None
    read_in: str | None = None  # the epoch of the last attempt, or None if Redis was away
    unread_then: Money = 0  # what the last attempt left `unread`
    read_at: float = 0  # when the next is due
    read_every: float = 0

    told: tuple[str, ...] = ()  # the alerts that have been raised
    alert_at: Money | float = 0  # no alert is due below this spend

    @property
    def spent(self) -> Money:
        return self.others_spent + self.own

    @property
    def is_known(self) -> bool:
        """Whether there is any bound on what was spent before this worker began to count."""
        return self.worker.ledger in self.earlier and not self.is_stale

    @property
    def is_current(self) -> bool:
        """Whether that bound dates from after Redis last lost anything, so that the ceiling may be raised on it."""
        return self.is_known and self.earlier[self.worker.ledger].epoch == self.worker.epoch

    def room(self, limit: Money) -> Money:
        """What is left beside all holds, if the other workers give their allowances back."""
        return limit - self.others_spent - self.own - self.others_held - self.held

    def usable(self, limit: Money) -> Money:
        """What this worker may hold now, without asking anyone."""
        if not self.is_known:
            return 0
        room = self.room(limit)
        return min(room, self.ceiling - self.own - self.held) if self.worker.is_shared else room

    def could_fit(self, amount: Money, limit: Money) -> bool:
        """Whether the amount would fit if all holds came to nothing."""
        return amount <= limit - self.spent

    def counted_totals(self) -> dict[str, RunningTotal]:
        absorbed = {name for earlier in self.earlier.values() for name in earlier.absorbed}
        return {name: total for name, total in self.totals.items() if name not in absorbed}

    def has_ended(self, total: RunningTotal) -> bool:
        return total.version == FINAL or (total.worker not in self.worker.peers and total.worker != self.worker.id)

    def recount(self) -> None:
        worker, limit = self.worker, self.tightest.limit if self.tightest else 0
        spent = unread = held = out_of_reach = allowances = 0
        for earlier in self.earlier.values():
            spent += earlier.least
            unread += earlier.most - earlier.least
        starting = dict(worker.peers)
        for total in self.counted_totals().values():
            spent += total.spent
            if self.has_ended(total):
                unread += total.held
                continue
            starting.pop(total.worker, None)
            if total.worker in worker.silent:
                out_of_reach += total.held + total.allowance
            else:
                held += total.held
                allowances += total.allowance
        for peer, divisor in starting.items():
            if peer in worker.silent:
                out_of_reach += starting_allowance(limit, divisor)
            else:
                allowances += starting_allowance(limit, divisor)
        self.others_spent, self.others_held = spent, held + unread + out_of_reach
        self.unread, self.out_of_reach, self.allowances = unread, out_of_reach, allowances

    def desired_ceiling(self, keeps_allowance: bool) -> Money:
        """Enough for the calls that ask, and an allowance. Small changes are left out, since each is saved to disk."""
        used = self.own + self.held
        if self.tightest is None:
            return used
        room = max(0, self.room(self.tightest.limit))
        wanted = min(self.wanted, room)
        most = self._largest_allowance(room - wanted) if keeps_allowance else 0
        return self.ceiling if most // 2 <= self.ceiling - used - wanted <= most else used + wanted + most * 3 // 4

    def raise_ceiling(self, asked: Money) -> None:
        """Take as much of what Redis has just stored for this worker as fits beside the other workers' ceilings."""
        if self.tightest and self.is_current:
            used, room = self.own + self.held, self.room(self.tightest.limit)
            most = min(room - self.allowances, self.wanted + self._largest_allowance(max(0, room)))
            self.ceiling, self.ceiling_limit = max(self.ceiling, min(asked, used + most)), self.tightest.limit

    def drop_allowance(self) -> None:
        self.ceiling, self.opening = min(self.ceiling, self.own + self.held), None

    def running_total(self, journal: str, ceiling: Money) -> RunningTotal:
        worker, allowance = self.worker, max(0, ceiling - self.own - self.held)
        return RunningTotal(
            self.version, worker.id, worker.ledger, journal, self.own, self.drained, self.held, allowance
        )

    def budget_status(self, cap: BudgetLimit) -> BudgetStatus:
        budget, limit = cap
        start, end = (datetime.fromtimestamp(at, budget.timezone) for at in (self.subject.start, self.end))
        left, held = max(0, self.room(limit)), self.held + self.others_held
        return BudgetStatus(budget, self.subject.value, limit, self.spent, held, left, start, end, self.is_known)

    def _largest_allowance(self, room: Money) -> Money:
        share = room // (ALLOWANCE_PARTS * (len(self.worker.peers) + 1))
        return max(0, min(share, room // 2 - self.allowances))


def starting_allowance(limit: Money, divisor: int) -> Money:
    """What a worker may hold in an account in which it has no running total yet."""
    return limit // (ALLOWANCE_PARTS * divisor)


def find_short(accounts: Sequence[Account], amount: Money) -> Account | None:
    """An account in which this worker cannot hold the amount now: by preference the one that is hardest to mend."""
    short = None
    for account in accounts if amount else ():
        if (cap := account.tightest) and amount > account.usable(cap.limit):
            if not account.could_fit(amount, cap.limit):
                return account
            if short is None or amount > account.room(cap.limit):
                short = account
    return short
