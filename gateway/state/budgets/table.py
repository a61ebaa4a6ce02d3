"""The table of accounts, which of them a call counts in, and what of it is kept on disk."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from gateway.config.policy import Policy, Tenant
from gateway.model.budget import Budget
from gateway.model.clock import Clock
from gateway.model.money import Money
from gateway.rules.budgets import budget_id, field_of
from gateway.rules.periods import period_at
from gateway.state.budgets.account import Account, BudgetLimit
from gateway.state.budgets.calls import OpenCalls
from gateway.state.budgets.checkpoint import BudgetCoverage, CheckpointLog, CheckpointRecord, SavedAccount
from gateway.state.budgets.records import FINAL, LedgerBaseline, WorkerRecord
from gateway.state.budgets.types import AccountScope, Spender, SpendSource, TopUp
from gateway.state.limits.rate_limits import digest, key_part

MOST_ACCOUNTS = 50_000
# A saved figure is ahead of the truth by about one part in this many of the limit, so that few calls have to write.
_HEADROOM_PARTS = 100
_FORMER_IDS_KEPT = 16


class AccountTable:
    def __init__(self, policy: Policy, ledger: SpendSource, clock: Clock) -> None:
        self.policy = policy
        self.ledger = ledger
        self.worker = WorkerRecord(is_shared=bool(policy.state))
        self.calls = OpenCalls()
        self.saved = CheckpointLog(self._everything)
        self.on_change: Callable[[Account], None] = lambda _: None
        self.on_drop: Callable[[Account], None] = lambda _: None
        self.on_upheaval: Callable[[], None] = lambda: None
        self.is_awaited: Callable[[Account], bool] = lambda _: False
        self.by_key: dict[str, Account] = {}
        self._wall = clock.wall
        self._by_subject: dict[tuple[object, ...], Account] = {}
        # Each in order of last use.
        self._few: OrderedDict[Account, None] = OrderedDict()
        self._many: OrderedDict[Account, None] = OrderedDict()  # these cannot push out the few
        # By tenant, for those whose calls all count in the same accounts: from when, until when, and which.
        self._usual: dict[str, tuple[int, float, tuple[Account, ...]]] = {}
        self._top_ups: dict[tuple[str, str | None], list[TopUp]] = {}
        self._version = 0
        self._coverage: dict[str, BudgetCoverage] = {}
        self._saved_worker: WorkerRecord | None = None
        self.apply(policy)

    def apply(self, policy: Policy) -> bool:
        """Return whether the policy counts any calls that the last one did not."""
        self.policy = policy
        self._usual.clear()
        families = set(map(_family_of, all_budgets(policy)))
        added, removed = families - self._coverage.keys(), self._coverage.keys() - families
        for family in added:
            self._cover(BudgetCoverage(family, self._wall()))
        for family in removed:
            self.saved.write(replace(self._coverage.pop(family), since=-1))
        for account in self.by_key.values() if removed else ():
            if account.family in removed:
                account.is_stale, account.read_at = True, 0
                self.save(account)
        return bool(added)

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
                self._few.move_to_end(account)
            return usual[2]
        accounts = self._find_all(spender)
        if (tenant := self.policy.tenants.get(name)) and not any(map(field_of, tenant.budgets)):
            self._note_as_usual(name, accounts)
        return accounts

    def find(self, budget: Budget, spender: Spender) -> Account:
        subject = _subject_of(budget, spender)
        account = self._by_subject.get(subject) or self._add(AccountScope(*subject), budget)
        (self._many if account.is_one_of_many else self._few).move_to_end(account)
        siblings = self.budgets_of(None if budget.tenant is None else spender.tenant)
        if account.caps_from[0] != self._version or account.caps_from[1] is not siblings:
            account.family = _family_of(budget)
            self._set_caps(account, siblings)
        return account

    def with_key(self, key: str, end: int, family: str, is_one_of_many: bool) -> Account:
        """Find or add an account by its key, which is all that the disk and other workers know of it."""
        if (account := self.by_key.get(key)) is None:
            table = self._many if is_one_of_many else self._few
            self._make_room(table)
            account = self.by_key[key] = Account(key, end, family, is_one_of_many, self.worker)
            table[account] = None
        return account

    def peek(self, budget: Budget, spender: Spender) -> Account | None:
        return self._by_subject.get(_subject_of(budget, spender))

    def cap(self, budget: Budget, subject: AccountScope) -> BudgetLimit:
        top_ups = self._top_ups.get((budget_id(budget), subject.value if budget.each else None), ())
        return BudgetLimit(
            budget, budget.limit + sum(one.amount for one in top_ups if subject.start <= one.at < subject.end)
        )

    def earlier_in(self, account: Account) -> LedgerBaseline | None:
        """The earlier spend in this worker's ledger, unless it was only read for use during an outage of Redis."""
        earlier = account.earlier.get(self.worker.ledger)
        return earlier if earlier and earlier.version else None

    def set_earlier(self, account: Account, earlier: LedgerBaseline) -> None:
        account.earlier[self.worker.ledger] = earlier
        if not self.worker.is_shared:
            account.totals = account.counted_totals()
        account.recount()
        self.save(account)
        self.on_change(account)

    def is_counted(self, account: Account) -> bool:
        return account.family in self._coverage

    def remembers_all(self, account: Account) -> bool:
        """Whether no account of its budget has had to leave the table in this period."""
        return (coverage := self._coverage.get(account.family)) is not None and coverage.since < account.end

    def bound_for(self, account: Account) -> Money | None:
        """The most that can have been spent in an account of which neither this worker nor Redis has a record."""
        if account.is_stale or (coverage := self._coverage.get(account.family)) is None:
            return None
        since, start = max(coverage.since, self.worker.counted_since), account.subject.start
        if since <= start:
            return 0
        return coverage.tenant_spent if coverage.read_at >= since and coverage.period_start == start else None

    def lacks_bound(self, account: Account) -> bool:
        return not account.is_stale and self.remembers_all(account) and self.bound_for(account) is None

    def set_bound(self, account: Account, read_at: float, tenant_spent: Money) -> None:
        if coverage := self._coverage.get(account.family):
            start = account.subject.start
            self._cover(replace(coverage, read_at=read_at, period_start=start, tenant_spent=tenant_spent))

    def take_over(self, records: Iterable[CheckpointRecord]) -> list[Account]:
        """Start from a predecessor's saved records. Return the accounts in which this worker inherits an allowance."""
        accounts: dict[str, SavedAccount] = {}
        coverage: dict[str, BudgetCoverage] = {}
        worker = None
        for record in records:
            if isinstance(record, SavedAccount):
                accounts[record.key] = record
            elif isinstance(record, BudgetCoverage):
                coverage[record.family] = record
            else:
                worker = record
        inherited = []
        if worker and (worker.is_shared, worker.ledger) == (self.worker.is_shared, self.worker.ledger):
            worker.id = worker.id or self.worker.id
            self.worker = worker
            for family in self._coverage:
                if (earlier := coverage.get(family)) and earlier.since >= 0:
                    self._coverage[family] = earlier
                else:
                    self.saved.write(self._coverage[family])
            for family in coverage.keys() - self._coverage.keys():
                self.saved.write(BudgetCoverage(family, since=-1))
            for saved in accounts.values():
                if saved.end > self._wall():
                    account = self._load(saved)
                    if account.family not in self._coverage or account.family not in coverage:
                        account.is_stale = True
                        self.save(account)
                    if saved.total.worker == worker.id:
                        inherited.append(account)
        else:
            self.saved.discard()
        self.save_worker()
        self.saved.compact()
        return inherited

    def save_if_due(self, account: Account) -> None:
        """Call this when an account's spend or holds have changed, and before an attempt is sent."""
        if not 0 <= account.saved - account.own - account.held <= account.saved_slack:
            self.save(account)

    def save(self, account: Account) -> None:
        if record := self._to_save(account, with_headroom=True):
            self.saved.write(record)

    def save_worker(self) -> None:
        if self.worker != self._saved_worker:
            self._saved_worker = replace(self.worker)
            self.saved.write(self.worker)

    def give_up_place(self) -> str:
        """Make sure that no successor uses this worker's allowances, and return the id under which it had them."""
        worker, place = self.worker, self.worker.id
        self.worker = WorkerRecord(True, worker.ledger, "", worker.memory, worker.epoch)
        self.worker.counted_since = worker.counted_since
        self.worker.former_ids = (place, *worker.former_ids)[:_FORMER_IDS_KEPT]
        self.save_worker()
        return place

    def close(self) -> None:
        """Save exact figures, since no more calls will come."""
        for account in self.by_key.values():
            if account.saved and (record := self._to_save(account, with_headroom=False)):
                self.saved.write(record)
        self.saved.close()

    def _load(self, saved: SavedAccount) -> Account:
        account = self.with_key(saved.key, saved.end, saved.family, saved.is_one_of_many)
        account.totals, account.earlier, account.is_stale = saved.totals, saved.earlier, saved.is_stale
        account.in_redis = {name: total.version for name, total in saved.totals.items()}
        if saved.total.version or saved.total.spent or saved.total.held:
            account.totals[saved.name] = replace(saved.total, version=FINAL, allowance=0)
        if saved.total.worker == self.worker.id:
            account.ceiling, account.ceiling_limit = saved.total.allowance, saved.ceiling_limit
            account.may_start = saved.may_start
        else:  # It reported all that it had before it left.
            account.in_redis[saved.name] = FINAL
        account.recount()
        return account

    def _to_save(self, account: Account, with_headroom: bool) -> SavedAccount | None:
        used = account.own + account.held
        has_figures = used or account.saved or account.version or account.others_spent or account.others_held
        if account.is_one_of_many and not has_figures:
            return None
        headroom = min((cap.limit for cap in account.caps), default=0) // _HEADROOM_PARTS
        if self.worker.is_shared and account.tightest:
            headroom = min(headroom, max(0, account.ceiling - used) // 4)
        account.saved, account.saved_slack = used + (headroom if with_headroom and used else 0), 2 * headroom
        total = account.running_total(self.ledger.journal, account.ceiling)
        allowance = max(0, account.ceiling - account.saved)
        return SavedAccount(
            *(account.key, account.end, account.family, account.is_one_of_many, account.is_stale),
            may_start=account.may_start and not (account.version or used),
            ceiling_limit=account.ceiling_limit,
            name=account.name,
            total=replace(total, held=account.saved - account.own, allowance=allowance),
            totals=account.totals,
            earlier=account.earlier,
        )

    def _everything(self) -> Iterator[CheckpointRecord]:
        yield self.worker
        for family in list(self._coverage):
            if coverage := self._coverage.get(family):
                yield coverage
        for key in list(self.by_key):
            if (account := self.by_key.get(key)) and (record := self._to_save(account, with_headroom=True)):
                yield record

    def _cover(self, coverage: BudgetCoverage) -> None:
        self._coverage[coverage.family] = coverage
        self.saved.write(coverage)

    def _find_all(self, spender: Spender) -> tuple[Account, ...]:
        return tuple(dict.fromkeys([self.find(budget, spender) for budget in self.applying_to(spender)]))

    def _note_as_usual(self, name: str, accounts: tuple[Account, ...]) -> None:
        if all(account in self._few for account in accounts):
            start = max((account.subject.start for account in accounts), default=0)
            end = min((account.end for account in accounts), default=math.inf)
            self._usual[name] = (start, end - 1, accounts)  # The last second is left to `period_at`, which rounds.

    def _set_caps(self, account: Account, siblings: tuple[Budget, ...]) -> None:
        account.caps = tuple(self.cap(one, account.subject) for one in siblings if _covers(one, account.subject))
        refusing = (cap for cap in account.caps if cap.budget.on_limit == "refuse")
        account.tightest = min(refusing, key=lambda cap: cap.limit, default=None)
        account.caps_from, account.alert_at = (self._version, siblings), 0
        if account.tightest and account.tightest.limit < account.ceiling_limit:
            account.drop_allowance()
        account.recount()

    def _add(self, subject: AccountScope, budget: Budget) -> Account:
        owner = "*" if subject.tenant is None else key_part(subject.tenant)
        key = f"spend:{owner}:{subject.start}:{digest(ascii(tuple(subject)))}"
        account = self._by_subject[subject] = self.with_key(key, subject.end, _family_of(budget), bool(budget.each))
        account.subject = subject
        return account

    def _make_room(self, table: OrderedDict[Account, None]) -> None:
        """What is dropped is read from the ledger if it is needed again."""
        for _ in range(min(len(table), 4)):
            oldest = next(iter(table))
            if len(table) < MOST_ACCOUNTS and oldest.end > self._wall():
                return
            if oldest.users or oldest.reading:
                table.move_to_end(oldest)
                continue
            del table[oldest], self.by_key[oldest.key]
            self._by_subject.pop(oldest.subject, None)
            if not oldest.is_one_of_many:
                self._usual.clear()
            had_figures = oldest.version or oldest.spent or oldest.others_held
            if had_figures and self.remembers_all(oldest):
                self._cover(BudgetCoverage(oldest.family, since=oldest.end))
            self.on_drop(oldest)


def all_budgets(policy: Policy) -> list[Budget]:
    return [*policy.budgets, *(budget for tenant in policy.tenants.values() for budget in tenant.budgets)]


@lru_cache(maxsize=65_536)
def _family_of(budget: Budget) -> str:
    scope = (budget.tenant, budget.each, budget.only, budget.per, str(budget.timezone))
    return digest(ascii((*scope, budget.counts_upper_bounds, budget.counts_loose_bounds)))


def _subject_of(budget: Budget, spender: Spender) -> tuple[str | None, str | None, str | None, int, int, bool, bool]:
    """A plain tuple is quicker to make than a `AccountScope`, and equal to it."""
    value = spender.value_of(budget.each) if budget.each else budget.only and budget.only[1]
    start, end = period_at(spender.at, budget.per, budget.timezone)
    return budget.tenant, field_of(budget), value, start, end, budget.counts_upper_bounds, budget.counts_loose_bounds


def _matching(budgets: tuple[Budget, ...], spender: Spender) -> list[Budget]:
    return [budget for budget in budgets if not budget.only or spender.value_of(budget.only[0]) == budget.only[1]]


def _covers(budget: Budget, subject: AccountScope) -> bool:
    return (
        field_of(budget) == subject.field
        and (budget.only is None or budget.only[1] == subject.value)
        and (budget.counts_upper_bounds, budget.counts_loose_bounds) == (subject.upper_bounds, subject.loose_bounds)
        and period_at(subject.start, budget.per, budget.timezone) == (subject.start, subject.end)
    )
