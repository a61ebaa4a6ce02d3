"""Raises each threshold once. Redis decides between replicas, and the data folder remembers across restarts."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from gateway.model.clock import Clock
from gateway.rules.budgets import budget_id, share_of
from gateway.state.budgets.account import Account, BudgetLimit
from gateway.state.budgets.checkpoint import BudgetFolder
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.types import BudgetAlert
from gateway.state.limits.rate_limits import digest

log = logging.getLogger("gateway.state")

MOST_PENDING = 1000
RETRY_EVERY = 0.5
# Callers choose users' names and tags, and so how many of these alerts there are.
MOST_AN_HOUR = 1000
_CLOSE_TIMEOUT = 1.0


class ThresholdAlerts:
    def __init__(self, on_threshold: Callable[[BudgetAlert], None] | None, sharing: CounterSync, clock: Clock) -> None:
        self.folder: BudgetFolder | None = None
        # With no memory of an earlier run, what these budgets had passed at their first reading counts as raised.
        self.presumed: set[str] = set()
        self._on_threshold = on_threshold
        self._sharing = sharing
        self._clock = clock
        self._pending: deque[tuple[BudgetAlert, Account]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._hour, self._this_hour = 0, 0

    def check(self, account: Account) -> None:
        """For an account whose spend has reached its `alert_at`."""
        if self._on_threshold is None:
            return
        spent, account.alert_at = account.spent, math.inf
        for cap in account.caps:
            for threshold in cap.budget.alerts:
                if spent < (amount := max(1, share_of(cap.limit, threshold))):
                    account.alert_at = min(account.alert_at, amount)
                elif amount > (account.first_reading or 0) or budget_id(cap.budget) not in self.presumed:
                    self._raise(account, cap, threshold, refused=False)

    def note_refusal(self, account: Account, cap: BudgetLimit) -> None:
        if 2 * account.spent < cap.limit:
            return  # It is the call that is large, and the period's one alert is still needed.
        was_full = (account.first_reading or 0) >= max(1, cap.limit) and budget_id(cap.budget) in self.presumed
        if self._on_threshold and 100 in cap.budget.alerts and not was_full:
            self._raise(account, cap, 100, refused=True)

    async def close(self) -> None:
        if self._task:
            await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task

    def _raise(self, account: Account, cap: BudgetLimit, threshold: float, refused: bool) -> None:
        subject = account.subject
        name = digest(ascii((budget_id(cap.budget), subject.value, float(threshold), subject.start)))
        if name in account.told:
            return
        if len(self._pending) >= MOST_PENDING or (cap.budget.each and self._is_flooded()):
            account.alert_at = 0  # Its next call tries again.
            return
        account.told += (name,)
        self._pending.append((BudgetAlert(name, account.budget_status(cap), threshold, refused), account))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._deliver())

    def _is_flooded(self) -> bool:
        if (hour := int(self._clock.now() // 3600)) != self._hour:
            self._hour, self._this_hour = hour, 0
        self._this_hour += 1
        if self._this_hour == MOST_AN_HOUR + 1:
            log.warning("Alerts of `each` budgets are held back for up to an hour. There are too many.")
        return self._this_hour > MOST_AN_HOUR

    async def _deliver(self) -> None:
        while self._pending:
            alert, account = self._pending[0]
            if (is_first := await self._sharing.claim_alert(alert.id, account)) is None:
                await asyncio.sleep(RETRY_EVERY)
                continue
            if self.folder:
                is_first &= await asyncio.to_thread(self.folder.mark, alert.id, account.end, self._clock.wall())
            self._pending.popleft()
            if is_first and self._on_threshold:
                try:
                    self._on_threshold(alert)
                except Exception:
                    log.exception("A budget's alert could not be handed on.")
