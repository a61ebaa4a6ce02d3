"""Reads accounts from the ledger: before their first call, after a doubt, and now and then."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from gateway.model.clock import Clock
from gateway.rules.buckets import Bucket
from gateway.state.budgets.account import Account
from gateway.state.budgets.accounts import Accounts
from gateway.state.budgets.terms import ReadSpent

log = logging.getLogger("gateway.state")

LONGEST_WAIT = 3.0  # of a call, for a reading
READ_TIMEOUT = 10.0
SOON = 2.0  # by then the other replicas' records have arrived
USUALLY = 30.0
RARELY = 600.0
# Callers choose users' names and tags, so those accounts are read one at a time, from a bounded line.
MOST_IN_LINE = 500
PAUSE = 0.004
# Routine readings beyond these are put off, for accounts that are far from their limits.
ROUTINE_RATE, ROUTINE_BURST = 10, 100


class Reader:
    def __init__(
        self, spent: ReadSpent | None, accounts: Accounts, clock: Clock, on_raise: Callable[[Account], None]
    ) -> None:
        self._spent = spent
        self._accounts = accounts
        self._now = clock.now
        self._on_raise = on_raise
        self._turn = asyncio.Lock()
        self._next_turn = 0.0
        self._in_line = 0
        self._awaited: dict[asyncio.Task[None], float] = {}  # until when, on the loop's clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._routine = Bucket(0, self._now(), ROUTINE_RATE)
        self._is_failing = False
        self._wait_again_at = 0.0

    async def refresh(self, accounts: Sequence[Account]) -> None:
        if self.start_due(accounts):
            await self.wait_for(accounts)

    def start_due(self, accounts: Sequence[Account]) -> bool:
        """Whether there may be a reading to wait for. There is none while the database is away."""
        now, doubts = self._now(), self._accounts.doubts
        for account in accounts:
            if account.reading is None and (
                account.read_after_doubt != doubts or (now >= account.read_at and not self._puts_off(account, now))
            ):
                self._start(account)
        return bool(self._awaited) and now >= self._wait_again_at

    async def wait_for(self, accounts: Sequence[Account]) -> None:
        """Only for those that are new or in doubt."""
        tasks = [task for account in accounts if (task := account.reading) and task in self._awaited]
        if tasks and (left := max(map(self._awaited.__getitem__, tasks)) - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(tasks, timeout=left)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _puts_off(self, account: Account, now: float) -> bool:
        """With thousands of tenants, nearly every call would find its account due, and pay for a query."""
        if account.is_suspect or now >= account.read_at + RARELY:
            return False
        self._routine.refill(ROUTINE_RATE, now)
        if self._routine.used + 1 <= ROUTINE_BURST:
            self._routine.take(1, 0, now)
            return False
        taken = account.spent + account.held + account.others_held
        return all(2 * taken < cap.limit for cap in account.caps)

    def _start(self, account: Account) -> None:
        if self._spent is None or (account.is_one_of_many and self._in_line >= MOST_IN_LINE):
            return
        self._in_line += account.is_one_of_many
        task = account.reading = asyncio.create_task(self._read(account, self._spent))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if account.read_after_doubt != self._accounts.doubts:
            self._awaited[task] = asyncio.get_running_loop().time() + LONGEST_WAIT
            account.is_suspect = bool(account.read_at)
            is_just_another = account.is_one_of_many and not account.read_at
            account.read_every = RARELY if is_just_another else SOON
        account.read_after_doubt = self._accounts.doubts

    async def _read(self, account: Account, spent: ReadSpent) -> None:
        try:
            if account.is_one_of_many:
                async with self._turn:
                    loop = asyncio.get_running_loop()
                    await asyncio.sleep(self._next_turn - loop.time())
                    self._next_turn = loop.time() + PAUSE
                    await self._ask(account, spent)
            else:
                await self._ask(account, spent)
        finally:
            self._in_line -= account.is_one_of_many
            if account.reading:
                self._awaited.pop(account.reading, None)
            account.reading = None

    async def _ask(self, account: Account, spent: ReadSpent) -> None:
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                booked = await spent(*account.subject)
        except Exception as error:
            account.read_at, account.read_every = self._now() + SOON, SOON
            account.is_suspect = True
            self._set_failing(type(error).__name__)
            return
        self._set_failing(None)
        if account.first_reading is None and account.own:
            # Calls did not wait for this reading, so it may have missed some.
            account.read_every, account.is_suspect = SOON, True
        account.is_suspect &= account.read_every < USUALLY
        account.read_at = self._now() + account.read_every
        account.read_every = min(2 * account.read_every, RARELY if account.is_one_of_many else USUALLY)
        # A call that ended during the reading may be in it, so only those that still go on are added.
        if (least := booked + account.unbooked) > account.here:
            account.here = least
            self._on_raise(account)
        # Heartbeats keep Redis's word on the other accounts fresh, and a worker's share in an outage rests on that.
        if account.first_reading is None or account.is_one_of_many:
            account.spent_then = max(account.spent_then, account.spent - (account.own - account.own_then))
        if account.first_reading is None:
            account.first_reading, account.alert_at = booked, 0
        self._accounts.on_change(account)

    def _set_failing(self, cause: str | None) -> None:
        if cause and not self._is_failing:
            message = "Budgets cannot read the ledger. They count from what is already known until it is back."
            log.error(message, extra={"fields": {"cause": cause}})
        elif self._is_failing and not cause:
            log.warning("Budgets can read the ledger again.")
        self._is_failing = cause is not None
        self._wait_again_at = self._now() + READ_TIMEOUT if cause else 0
