"""What budgets need from other workers. This class is the case where there are none."""

from collections.abc import Sequence

from gateway.state.budgets.account import Account


class CounterSync:
    @property
    def is_connected(self) -> bool:
        return True

    @property
    def is_ready(self) -> bool:
        """Whether every worker's records are in one place, so that a ceiling can be raised."""
        return True

    def check_allowances(self, accounts: Sequence[Account]) -> None:
        """Drop the allowances that have expired, and take starting allowances if Redis is not ready."""

    def report(self, account: Account) -> None:
        """Tell the other workers soon of a change in the account."""

    async def exchange(self, accounts: Sequence[Account]) -> bool:
        """Report the accounts now, and bring them up to date. Return whether that was done with Redis ready."""
        return True

    def recall(self, account: Account) -> None:
        """Ask the other workers to give their allowances back, and to say when a hold of theirs ends."""

    async def claim_alert(self, alert_id: str, account: Account) -> bool | None:
        """Whether this worker is the one to raise it. None: ask again later."""
        return True

    async def close(self) -> None:
        """Give back this worker's allowances."""
