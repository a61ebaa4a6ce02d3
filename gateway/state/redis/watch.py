"""Keeps the figures of accounts fresh between this worker's calls. Its share in an outage rests on them."""

import asyncio
from collections.abc import Callable

from gateway.model.clock import Clock
from gateway.state.budgets.account import Account
from gateway.state.budgets.accounts import Accounts
from gateway.state.redis.accounts import CHUNK, chunks
from gateway.state.redis.batcher import Batcher


class Watch:
    """Each heartbeat reads one chunk in turn. With more accounts than that, it also reads those that have changed."""

    def __init__(self, redis: Batcher, accounts: Accounts, clock: Clock, read: Callable[[list[Account]], None]) -> None:
        self._redis = redis
        self._accounts = accounts
        self._wall = clock.wall
        self._read = read
        self._in_turn: list[Account] = []  # Holds that lapse are no change until somebody reads their account.
        self._since = 0  # on Redis's clock
        self._task: asyncio.Task[None] | None = None

    def on_beat(self) -> None:
        self._in_turn = self._in_turn or self._accounts.few()
        self._read_current(self._in_turn[-CHUNK:])
        del self._in_turn[-CHUNK:]
        if self._accounts.count_few() > CHUNK and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._read_changed())

    def on_down(self) -> None:
        """The next server may have another clock, and a list that lacks the last changes."""
        self._since = 0

    async def _read_changed(self) -> None:
        if (reply := await self._redis.ask(("changes", self._since, self._accounts.count_few()))) is None:
            return
        if "keys" in reply:
            known = map(self._accounts.by_key.get, reply["keys"])
            changed = [account for account in known if account and not account.is_one_of_many]
        else:
            changed = self._accounts.few()
        for accounts in chunks(changed):
            self._read_current(accounts)
            # One chunk to a batch, since Redis serves nobody else while it runs one.
            if await self._redis.ask(("figures", ())) is None:
                return
        self._since = reply["at"]

    def _read_current(self, accounts: list[Account]) -> None:
        wall = self._wall()
        if current := [account for account in accounts if account.subject.end > wall]:
            self._read(current)
