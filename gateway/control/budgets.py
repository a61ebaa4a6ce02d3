"""Joins the budgets, which live in the shared state, to the ledger and the webhook."""

from collections.abc import Callable

from gateway.config.reload import PolicySource
from gateway.control.webhooks import Webhooks, alert_message
from gateway.ledger.ledger import Ledger
from gateway.ledger.scope import Scope
from gateway.model.money import Money
from gateway.state.budgets.terms import Alert, ReadSpent


def spent_in(ledger: Ledger) -> ReadSpent:
    async def spent(
        tenant: str | None, field: str | None, value: str | None, start: float, end: float, upper_bounds: bool
    ) -> Money:
        return await ledger.spent(Scope(tenant, field, value), start, end, upper_bounds)

    return spent


def alerts_to(webhooks: Webhooks, source: PolicySource) -> Callable[[Alert], None]:
    return lambda alert: webhooks.post(source.current.webhook, *alert_message(alert, source.current.currency))
