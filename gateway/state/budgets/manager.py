"""One worker's budgets."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gateway.config.policy import Policy, Tenant
from gateway.model.budget import Budget
from gateway.model.clock import Clock
from gateway.rules.budgets import budget_id, share_of
from gateway.state.admission import AdmissionRequest, AttemptResult, Permit, Refusal
from gateway.state.budgets.account import Account
from gateway.state.budgets.alerts import ThresholdAlerts
from gateway.state.budgets.calls import OpenCall
from gateway.state.budgets.checkpoint import BudgetFolder
from gateway.state.budgets.reader import SpendReader
from gateway.state.budgets.reserve import BudgetAdmission
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.table import AccountTable, all_budgets
from gateway.state.budgets.types import BudgetAlert, BudgetStatus, Spender, TopUp
from gateway.state.limits.store import Reservation
from gateway.state.limits.targets import TargetState
from gateway.state.queue.admit import QueuedAdmission
from gateway.state.queue.scheduler import WaitQueue

log = logging.getLogger("gateway.state")

_TENANTS_AT_ONCE = 20


class BudgetManager:
    def __init__(
        self,
        accounts: AccountTable,
        sharing: CounterSync,
        admission: QueuedAdmission,
        queue: WaitQueue,
        clock: Clock,
        on_threshold: Callable[[BudgetAlert], None] | None,
    ) -> None:
        self._accounts = accounts
        self._sharing = sharing
        self._admission = admission
        self._now = clock.now
        self._wall = clock.wall
        self._calls = accounts.calls
        self._warming: asyncio.Task[None] | None = None
        self._in_flight: dict[Reservation, OpenCall] = {}
        self._reader = SpendReader(accounts, sharing, clock)
        self._alerts = ThresholdAlerts(on_threshold, sharing, clock)
        self._alerts.presumed = set(map(budget_id, all_budgets(accounts.policy)))
        self._door = BudgetAdmission(admission, queue, accounts, sharing, self._reader, self._alerts, clock)
        admission.holds = self._door
        accounts.on_change = self._on_change
        accounts.is_awaited = self._door.waiting.accounts.__contains__
        accounts.on_upheaval = self._on_upheaval

    async def open(self, data_dir: Path | None) -> None:
        if data_dir is None:
            return
        folder = BudgetFolder(data_dir)
        try:
            name, was_used = await asyncio.to_thread(folder.open)
            if self._accounts.policy.ledger is None:
                self._accounts.worker.ledger = name
            records = await asyncio.to_thread(self._accounts.saved.open, folder.workers)
        except OSError as error:
            message = "Budgets cannot write to the data folder, so a restart will forget their figures and alerts."
            log.warning(message, extra={"fields": {"cause": error.strerror}})
            return
        self._alerts.folder = folder
        if was_used:
            self._alerts.presumed.clear()
        for account in self._accounts.take_over(records):
            self._sharing.report(account)

    def warm_up(self) -> None:
        """Read every budget in the background, so that each has a figure on disk before an outage needs it."""
        if self._warming:
            self._warming.cancel()
        if self._alerts.folder:
            self._warming = asyncio.create_task(self._read_all())

    async def close(self) -> None:
        if self._warming:
            warming, self._warming = self._warming, None
            warming.cancel()
            await asyncio.wait([warming])
        await self._reader.close()
        await self._alerts.close()
        await self._sharing.close()
        self._accounts.close()

    def apply(self, policy: Policy) -> None:
        if self._accounts.apply(policy):
            for call in self._calls:
                self._join(call, self._accounts.of(call.spender))
            self.warm_up()
        self._door.waiting.wake_all()

    def set_top_ups(self, top_ups: Iterable[TopUp]) -> None:
        self._accounts.set_top_ups(top_ups)
        self._door.waiting.wake_all()

    async def admit(
        self, request: AdmissionRequest, spender: Spender, claim: Reservation, route: TargetState
    ) -> Permit | Refusal:
        claim.held = claim.worst_case = max(0, request.worst_case)
        claim.least_cost = max(
            0, request.worst_case if request.least_cost is None else min(request.least_cost, request.worst_case)
        )
        policy = self._accounts.policy
        claim.accounts = self._accounts.of(spender)
        if claim.accounts:
            start = self._now()
            verdict = await self._door.request(request, claim, route)
            if not isinstance(verdict, Permit):
                verdict = await self._door.keep_asking(request, spender, claim, route, verdict, start)
        else:
            verdict = await self._admission.admit(request, claim, route)
        if not isinstance(verdict, Permit):
            return verdict
        call = self._in_flight[claim] = self._calls.add(claim, spender)
        if policy is not self._accounts.policy:
            self._join(call, self._accounts.of(spender))
        elif call.accounts != claim.accounts:
            self._join(call, claim.accounts)
        for account in claim.accounts:
            for cap in account.caps:
                if cap.budget.on_limit == "warn" and account.spent >= cap.limit:
                    verdict.exceeded_budgets += (account.budget_status(cap),)
        return verdict

    def settle(self, claim: Reservation, result: AttemptResult) -> None:
        if (call := self._in_flight.pop(claim, None)) is not None:
            cost = max(0, result.cost)
            call.settle(claim, cost, max(cost, result.upper_bound))
            for account in claim.accounts:
                self._note_spend(account)

    def note_recorded(self, request_id: str) -> None:
        self._calls.book(request_id)

    async def downgrade_for(self, spender: Spender) -> str | None:
        wanted = [(budget, spender) for budget in self._accounts.applying_to(spender) if budget.downgrade]
        reached = [
            step
            for budget_status in (await self.budget_statuses(wanted) if wanted else ())
            if (step := budget_status.budget.downgrade)
            and budget_status.spent >= share_of(budget_status.limit, step.at)
        ]
        return max(reached, key=lambda step: step.at).model if reached else None

    async def budget_statuses(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[BudgetStatus]:
        accounts = await self.refresh(wanted)
        return [self._standing(budget, account) for (budget, _), account in zip(wanted, accounts, strict=True)]

    def cached_budget_statuses(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[BudgetStatus]:
        """Leaves out those with no figure yet, since they would look unspent."""
        return [
            self._standing(budget, account)
            for budget, spender in wanted
            if (account := self._accounts.peek(budget, spender)) and account.is_known
        ]

    async def refresh(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[Account]:
        accounts = [self._accounts.find(budget, spender) for budget, spender in wanted]
        await self._sharing.exchange(accounts)
        if self._reader.start_due(accounts):
            await self._reader.wait_for(accounts)
        return accounts

    def fixed(self, tenants: Iterable[Tenant | None]) -> list[tuple[Budget, Spender]]:
        """The tenants' budgets, except those under `each`. None stands for the whole gateway."""
        return [
            (budget, Spender(tenant or Tenant(""), at=self._wall()))
            for tenant in tenants
            for budget in self._accounts.budgets_of(tenant)
            if not budget.each
        ]

    async def _read_all(self) -> None:
        tenants = [None, *self._accounts.policy.tenants.values()]
        for start in range(0, len(tenants), _TENANTS_AT_ONCE):
            await self.refresh(self.fixed(tenants[start : start + _TENANTS_AT_ONCE]))
            await asyncio.sleep(0)

    def _standing(self, budget: Budget, account: Account) -> BudgetStatus:
        return account.budget_status(self._accounts.cap(budget, account.subject))

    def _join(self, call: OpenCall, accounts: Sequence[Account]) -> None:
        for account in call.join(accounts):
            self._note_spend(account)

    def _note_spend(self, account: Account) -> None:
        self._accounts.save_if_due(account)
        self._sharing.report(account)
        self._on_change(account)

    def _on_upheaval(self) -> None:
        self._door.waiting.wake_all()
        if self._warming and self._sharing.is_ready:
            self.warm_up()

    def _on_change(self, account: Account) -> None:
        if account in self._door.waiting.accounts:
            self._door.waiting.wake(account)
        if account.spent >= account.alert_at and account.is_known:
            if account.first_reading is None:
                account.first_reading = account.others_spent
            self._alerts.check(account)
