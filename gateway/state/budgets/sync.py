"""The interface through which budgets keep their accounts in step with other workers'."""

from collections.abc import Sequence

from gateway.state.budgets.account import Account


class CounterSync:
    """This base class serves a worker that is alone, and so has nothing to do. redis_sync.py has the real one."""

    @property
    def is_connected(self) -> bool:
        return True

    @property
    def is_ready(self) -> bool:
        """Whether every worker's records are in one place, so that a ceiling can safely be raised."""
        return True

    async def open(self) -> None:
        """Wait briefly to learn who the other workers are."""

    async def close(self) -> None:
        """Give back this worker's allowances."""

    def check_allowances(self, accounts: Sequence[Account]) -> None:
        """Drop the allowances that have expired, and take starting allowances if Redis is not ready."""

    def report(self, account: Account) -> None:
        """Tell the other workers soon of a change in the account."""

    async def exchange(self, accounts: Sequence[Account]) -> bool:
        """Report the accounts now, and bring them up to date. Return whether that was done with Redis ready."""
        return True

    def recall(self, account: Account) -> None:
        """Ask the other workers to give their allowances back, and to say when a reservation of theirs ends."""

    async def claim_alert(self, alert_id: str, account: Account) -> bool | None:
        """Return whether this worker is the one to raise the alert, or None if that cannot be decided yet."""
        return True
