"""What budgets need from other workers. This class is the case where there are none."""

from collections.abc import Sequence

from gateway.state.budgets.account import Account
from gateway.state.claims import Claim


class Sharing:
    ledger_name = ""  # the same for all workers that write to one ledger

    @property
    def is_shared(self) -> bool:
        """Whether Redis decides at this moment."""
        return False

    @property
    def shares(self) -> int:
        """Among how many workers what is left is divided."""
        return 1

    def offer(self, account: Account) -> None:
        """This worker knows of more spend than it has reported."""

    def hold(self, claim: Claim) -> None:
        """The claim has joined more accounts."""

    async def fetch(self, accounts: Sequence[Account]) -> None:
        """Brings the accounts up to date."""

    async def claim_alert(self, alert_id: str, account: Account) -> bool | None:
        """Whether this worker is the one to raise it. None: ask again later."""
        return True
