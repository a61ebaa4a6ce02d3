"""One worker's budgets."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gateway.config.policy import Policy
from gateway.model.budget import Budget
from gateway.model.clock import Clock
from gateway.rules.budgets import budget_id, field_of, share_of
from gateway.state.admission import Admission
from gateway.state.asks import Ask, Grant, Refusal, Result
from gateway.state.budgets.account import Account
from gateway.state.budgets.accounts import Accounts
from gateway.state.budgets.alerts import Alerts
from gateway.state.budgets.calls import OpenCall, OpenCalls
from gateway.state.budgets.door import Door
from gateway.state.budgets.folder import Folder
from gateway.state.budgets.reader import Reader
from gateway.state.budgets.sharing import Sharing
from gateway.state.budgets.terms import Alert, ReadSpent, Spender, Standing, TopUp
from gateway.state.claims import Claim
from gateway.state.queue import Queue
from gateway.state.routes import Route

log = logging.getLogger("gateway.state")


class Budgets:
    def __init__(
        self,
        accounts: Accounts,
        sharing: Sharing,
        admission: Admission,
        queue: Queue,
        clock: Clock,
        spent: ReadSpent | None,
        on_threshold: Callable[[Alert], None] | None,
    ) -> None:
        self._accounts = accounts
        self._sharing = sharing
        self._admission = admission
        self._now = clock.now
        self._calls = OpenCalls()
        self._in_flight: dict[Claim, OpenCall] = {}
        self._reader = Reader(spent, accounts, clock, sharing.offer)
        self._alerts = Alerts(on_threshold, sharing, clock)
        self._alerts.presumed = set(map(budget_id, _all_budgets(accounts.policy)))
        self._door = Door(admission, queue, accounts, sharing, self._reader, self._alerts, clock)
        accounts.on_change = self._on_change
        accounts.on_upheaval = self._door.waiting.wake_all

    async def open(self, data_dir: Path | None) -> None:
        if data_dir is None:
            return
        folder = Folder(data_dir)
        try:
            name, was_used = await asyncio.to_thread(folder.open)
        except OSError as error:
            message = "Budgets cannot write to the data folder, so an alert may be repeated after a restart."
            log.warning(message, extra={"fields": {"cause": error.strerror}})
            return
        self._alerts.folder = folder
        if was_used:
            self._alerts.presumed.clear()
        if self._accounts.policy.ledger is None:
            self._sharing.ledger_name = name

    async def close(self) -> None:
        await self._reader.close()
        await self._alerts.close()

    def apply(self, policy: Policy) -> None:
        before = self._accounts.policy
        self._accounts.apply(policy)
        if _subjects(policy) - _subjects(before):
            self._accounts.doubts += 1
            for call in self._calls:
                self._join(call, self._accounts.of(call.spender))
        self._door.waiting.wake_all()

    def set_top_ups(self, top_ups: Iterable[TopUp]) -> None:
        self._accounts.set_top_ups(top_ups)
        self._door.waiting.wake_all()

    async def admit(self, ask: Ask, spender: Spender, claim: Claim, route: Route) -> Grant | Refusal:
        claim.held = claim.worst_case = max(0, ask.worst_case)
        claim.least_cost = max(0, ask.worst_case if ask.least_cost is None else min(ask.least_cost, ask.worst_case))
        policy = self._accounts.policy
        claim.accounts = self._accounts.of(spender)
        if claim.accounts:
            start = self._now()
            verdict = await self._door.ask(ask, claim, route)
            if not isinstance(verdict, Grant):
                verdict = await self._door.keep_asking(ask, spender, claim, route, verdict, start)
        else:
            verdict = await self._admission.admit(ask, claim, route)
        if not isinstance(verdict, Grant):
            return verdict
        call = self._in_flight[claim] = self._calls.add(claim, spender)
        if policy is not self._accounts.policy:
            self._join(call, self._accounts.of(spender))
        elif call.accounts != claim.accounts:
            self._join(call, claim.accounts)
        for account in claim.accounts:
            for cap in account.caps:
                if cap.budget.on_limit == "warn" and account.spent >= cap.limit:
                    verdict.over += (account.standing(cap, 1),)
        return verdict

    def settle(self, claim: Claim, result: Result) -> None:
        """Before the store's own `settle`, which reports the new figures."""
        if (call := self._in_flight.pop(claim, None)) is not None:
            cost = max(0, result.cost)
            call.settle(claim, cost, max(cost, result.upper_bound))
            if not self._sharing.is_shared:
                for account in claim.accounts:
                    self._on_change(account)

    def booked(self, request_id: str) -> None:
        self._calls.book(request_id)

    async def downgrade_for(self, spender: Spender) -> str | None:
        wanted = [(budget, spender) for budget in self._accounts.applying_to(spender) if budget.downgrade]
        reached = [
            step
            for standing in (await self.standings(wanted) if wanted else ())
            if (step := standing.budget.downgrade) and standing.spent >= share_of(standing.limit, step.at)
        ]
        return max(reached, key=lambda step: step.at).model if reached else None

    async def standings(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[Standing]:
        accounts = await self.refresh(wanted)
        return [self._standing(budget, account) for (budget, _), account in zip(wanted, accounts, strict=True)]

    def known_standings(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[Standing]:
        """Leaves out those whose first reading has not ended, since they would look unspent."""
        return [
            self._standing(budget, account)
            for budget, spender in wanted
            if (account := self._accounts.peek(budget, spender)) and account.read_at
        ]

    async def refresh(self, wanted: Sequence[tuple[Budget, Spender]]) -> list[Account]:
        accounts = [self._accounts.find(budget, spender) for budget, spender in wanted]
        await self._reader.refresh(accounts)
        await self._sharing.fetch(accounts)
        await self._reader.refresh(accounts)  # Redis's word can put an account in doubt.
        return accounts

    def _standing(self, budget: Budget, account: Account) -> Standing:
        return account.standing(self._accounts.cap(budget, account.subject), self._sharing.shares)

    def _join(self, call: OpenCall, accounts: Sequence[Account]) -> None:
        counts = [len(claim.accounts) for claim in call.claims]
        for account in call.join(accounts):
            if call.counted_in(account):
                self._sharing.offer(account)
        for claim, count in zip(call.claims, counts, strict=True):
            if len(claim.accounts) > count:
                self._sharing.hold(claim)

    def _on_change(self, account: Account) -> None:
        if account in self._door.waiting.accounts:
            self._door.waiting.wake(account, self._sharing.shares)
        if account.spent >= account.alert_at:
            self._alerts.check(account)


def _all_budgets(policy: Policy) -> list[Budget]:
    return [*policy.budgets, *(budget for tenant in policy.tenants.values() for budget in tenant.budgets)]


def _subjects(policy: Policy) -> set[tuple[object, ...]]:
    return {(b.tenant, field_of(b), b.only, b.per, b.timezone, b.counts_upper_bounds) for b in _all_budgets(policy)}
