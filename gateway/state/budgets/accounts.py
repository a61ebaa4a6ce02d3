"""The table of accounts, and which of them a call counts in."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable

from gateway.config.policy import Policy, Tenant
from gateway.model.budget import Budget
from gateway.model.clock import Clock
from gateway.rules.budgets import budget_id, field_of
from gateway.rules.periods import period_at
from gateway.state.budgets.account import Account, Cap, Subject
from gateway.state.budgets.terms import Spender, TopUp
from gateway.state.gates import digest, key_part

MOST_ACCOUNTS = 50_000


class Accounts:
    def __init__(self, policy: Policy, clock: Clock) -> None:
        self.policy = policy
        self.doubts = 0  # raised when every account should be read from the ledger again
        self.notices = 0  # from Redis, of changes in accounts
        self.on_change: Callable[[Account], None] = lambda _: None
        self.on_upheaval: Callable[[], None] = lambda: None
        self.by_key: dict[str, Account] = {}
        self._wall = clock.wall
        self._few: OrderedDict[tuple[object, ...], Account] = OrderedDict()
        self._many: OrderedDict[tuple[object, ...], Account] = OrderedDict()  # these cannot push out the few
        # By tenant, for those whose calls all count in the same accounts: from when, until when, and which.
        self._usual: dict[str, tuple[int, float, tuple[Account, ...]]] = {}
        self._top_ups: dict[tuple[str, str | None], list[TopUp]] = {}
        self._version = 0
        self._serials = itertools.count()

    def apply(self, policy: Policy) -> None:
        self.policy = policy
        self._usual.clear()

    def few(self) -> list[Account]:
        return list(self._few.values())

    def count_few(self) -> int:
        return len(self._few)

    def latest_first(self) -> list[Account]:
        return [*reversed(self._few.values()), *reversed(self._many.values())]

    def set_top_ups(self, top_ups: Iterable[TopUp]) -> None:
        self._top_ups = {}
        for top_up in top_ups:
            value = top_up.value if "/each=" in top_up.budget_id else None
            self._top_ups.setdefault((top_up.budget_id, value), []).append(top_up)
        self._version += 1
        self._usual.clear()

    def budgets_of(self, tenant: Tenant | None) -> tuple[Budget, ...]:
        """By the present policy, even for a call that began under an earlier one."""
        return self.policy.budgets if tenant is None else self.policy.tenants.get(tenant.name, tenant).budgets

    def applying_to(self, spender: Spender) -> tuple[Budget, ...]:
        own = self.budgets_of(spender.tenant)
        for budget in own:
            if budget.only:
                return (*_matching(own, spender), *self.policy.budgets)
        return own + self.policy.budgets

    def of(self, spender: Spender) -> tuple[Account, ...]:
        name = spender.tenant.name
        if (usual := self._usual.get(name)) and usual[0] <= spender.at < usual[1]:
            for account in usual[2]:
                self._few.move_to_end(account.subject)
            return usual[2]
        accounts = self._find_all(spender)
        if (tenant := self.policy.tenants.get(name)) and not any(map(field_of, tenant.budgets)):
            self._note_as_usual(name, accounts)
        return accounts

    def find(self, budget: Budget, spender: Spender) -> Account:
        subject = _subject_of(budget, spender)
        table = self._many if subject in self._many else self._few
        if account := table.get(subject):
            table.move_to_end(subject)
        else:
            account = self._add(Subject(*subject), is_one_of_many=budget.each is not None)
        siblings = self.budgets_of(None if budget.tenant is None else spender.tenant)
        if account.caps_from[0] != self._version or account.caps_from[1] is not siblings:
            self._set_caps(account, siblings)
        return account

    def peek(self, budget: Budget, spender: Spender) -> Account | None:
        subject = _subject_of(budget, spender)
        return self._few.get(subject) or self._many.get(subject)

    def cap(self, budget: Budget, subject: Subject) -> Cap:
        top_ups = self._top_ups.get((budget_id(budget), subject.value if budget.each else None), ())
        return Cap(budget, budget.limit + sum(one.amount for one in top_ups if subject.start <= one.at < subject.end))

    def _find_all(self, spender: Spender) -> tuple[Account, ...]:
        return tuple(dict.fromkeys([self.find(budget, spender) for budget in self.applying_to(spender)]))

    def _note_as_usual(self, name: str, accounts: tuple[Account, ...]) -> None:
        if all(self._few.get(account.subject) is account for account in accounts):
            start = max((account.subject.start for account in accounts), default=0)
            end = min((account.subject.end for account in accounts), default=math.inf)
            self._usual[name] = (start, end - 1, accounts)  # The last second is left to `period_at`, which rounds.

    def _set_caps(self, account: Account, siblings: tuple[Budget, ...]) -> None:
        account.caps = tuple(self.cap(one, account.subject) for one in siblings if _covers(one, account.subject))
        refusing = (cap for cap in account.caps if cap.budget.on_limit == "refuse")
        account.tightest = min(refusing, key=lambda cap: cap.limit, default=None)
        account.caps_from, account.alert_at = (self._version, siblings), 0

    def _add(self, subject: Subject, is_one_of_many: bool) -> Account:
        table = self._many if is_one_of_many else self._few
        self._make_room(table)
        owner = "*" if subject.tenant is None else key_part(subject.tenant)
        key = f"spend:{owner}:{subject.start}:{digest(ascii(tuple(subject)))}"
        account = Account(subject, key, next(self._serials), is_one_of_many=is_one_of_many)
        table[subject] = self.by_key[key] = account
        return account

    def _make_room(self, table: OrderedDict[tuple[object, ...], Account]) -> None:
        """What is dropped is read from the ledger if it is needed again."""
        for _ in range(min(len(table), 4)):
            oldest = next(iter(table.values()))
            if len(table) < MOST_ACCOUNTS and oldest.subject.end > self._wall():
                return
            if oldest.users:
                table.move_to_end(oldest.subject)
            else:
                del table[oldest.subject], self.by_key[oldest.key]
                if not oldest.is_one_of_many:
                    self._usual.clear()


def _subject_of(budget: Budget, spender: Spender) -> tuple[str | None, str | None, str | None, int, int, bool]:
    """A plain tuple is quicker to make than a `Subject`, and equal to it."""
    value = spender.value_of(budget.each) if budget.each else budget.only and budget.only[1]
    start, end = period_at(spender.at, budget.per, budget.timezone)
    return budget.tenant, field_of(budget), value, start, end, budget.counts_upper_bounds


def _matching(budgets: tuple[Budget, ...], spender: Spender) -> list[Budget]:
    return [budget for budget in budgets if not budget.only or spender.value_of(budget.only[0]) == budget.only[1]]


def _covers(budget: Budget, subject: Subject) -> bool:
    return (
        field_of(budget) == subject.field
        and (budget.only is None or budget.only[1] == subject.value)
        and budget.counts_upper_bounds == subject.upper_bounds
        and period_at(subject.start, budget.per, budget.timezone) == (subject.start, subject.end)
    )
