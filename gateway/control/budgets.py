"""Joins the budgets, which live in the shared state, to the ledger and the webhook."""

from collections.abc import Callable, Set
from functools import partial

from gateway.config.reload import PolicySource
from gateway.control.webhooks import WebhookSender, alert_message
from gateway.ledger import budget_spend
from gateway.ledger.budget_spend import SpendScope
from gateway.ledger.ledger import Ledger
from gateway.model.money import Money
from gateway.state.budgets.types import AccountScope, BudgetAlert, SpendSource


class LedgerSpend(SpendSource):
    def __init__(self, ledger: Ledger) -> None:
        self.journal = ledger.journal_name
        self._ledger = ledger

    async def spent(self, subject: AccountScope) -> Money:
        scope = SpendScope(subject.tenant, subject.field, subject.value, subject.loose_bounds)
        return await self._ledger.spent(scope, subject.start, subject.end, subject.upper_bounds)

    async def closed_among(self, journals: Set[str]) -> Set[str]:
        return await self._ledger.read(partial(budget_spend.closed_journals, names=journals))

    async def count_running(self) -> int:
        return await self._ledger.read(budget_spend.count_running_workers)

    def lag(self) -> float:
        return self._ledger.health().oldest_undrained_seconds


def alerts_to(webhooks: WebhookSender, source: PolicySource) -> Callable[[BudgetAlert], None]:
    return lambda alert: webhooks.post(source.current.webhook, *alert_message(alert, source.current.currency))
