"""Reads accounts from the ledger: before their first call, after trouble with Redis, and now and then."""

import asyncio
import logging
from collections.abc import Sequence, Set

from msgspec.structs import replace

from gateway.model.clock import Clock
from gateway.model.money import Money
from gateway.rules.rate_limits import TokenBucket
from gateway.state.budgets.account import Account
from gateway.state.budgets.records import FINAL, LedgerBaseline, LedgerReading, derive_baseline
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.table import AccountTable
from gateway.state.budgets.types import AccountScope

log = logging.getLogger("gateway.state")

LONGEST_WAIT = 3.0  # of a call, for a reading
READ_TIMEOUT = 10.0
SOON = 2.0  # by then the other replicas' records have arrived
USUALLY = 30.0
RARELY = 600.0
HURRIED = 0.5
# Callers choose users' names and tags, so those accounts are read one at a time, from a bounded line.
MOST_IN_LINE = 500
PAUSE = 0.004
# Routine readings beyond these are put off, for accounts that are far from their limits.
ROUTINE_RATE, ROUTINE_BURST = 10, 100


class SpendReader:
    def __init__(self, accounts: AccountTable, sharing: CounterSync, clock: Clock) -> None:
        self.is_failing = False
        self._ledger = accounts.ledger
        self._accounts = accounts
        self._sharing = sharing
        self._clock = clock
        self._turn = asyncio.Lock()
        self._next_turn = 0.0
        self._in_line = 0
        self._awaited: dict[asyncio.Task[None], float] = {}  # until when, on the loop's clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._routine = TokenBucket(0, clock.now(), ROUTINE_RATE)
        self._wait_again_at = 0.0

    def start_due(self, accounts: Sequence[Account]) -> bool:
        """Start the readings that are due, and return whether a call should await `wait_for`."""
        now, epoch = self._clock.now(), self._epoch()
        should_wait = False
        for account in accounts:
            if account.reading is None:
                has_news = account.read_in != epoch or account.unread > account.unread_then
                if has_news or (now >= account.read_at and not self._puts_off(account, now)):
                    self._start(account, epoch, is_routine=bool(account.read_at) and not has_news)
            should_wait = should_wait or account.reading in self._awaited or not account.is_current
        return should_wait

    async def wait_for(self, accounts: Sequence[Account]) -> None:
        """Wait for the readings that the accounts need. One that gets none takes its figures from Redis or a bound."""
        tasks = [task for account in accounts if (task := account.reading) and task in self._awaited]
        if tasks and self._clock.now() >= self._wait_again_at:
            left = max(map(self._awaited.__getitem__, tasks)) - asyncio.get_running_loop().time()
            await asyncio.wait(tasks, timeout=max(0, left))
        if missing := [account for account in accounts if not self._accounts.earlier_in(account)]:
            is_ready = await self._sharing.exchange(missing)
            for account in missing:
                has_figure = self._accounts.earlier_in(account) if is_ready else account.is_known
                if not has_figure and (most := self._accounts.bound_for(account)) is not None:
                    self._take(account, LedgerBaseline(1, 0, most, account.worker.epoch), is_ready)

    def hurry(self, account: Account) -> None:
        """Bring the next reading forward, for a call that waits to learn what was really spent."""
        account.read_at = min(account.read_at, self._clock.now() + HURRIED)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _epoch(self) -> str | None:
        return self._accounts.worker.epoch if self._sharing.is_ready else None

    def _puts_off(self, account: Account, now: float) -> bool:
        """With thousands of tenants, nearly every call would find its account due, and pay for a query."""
        if account.unread or not account.is_current or now >= account.read_at + RARELY:
            return False
        self._routine.refill(ROUTINE_RATE, now)
        if self._routine.used + 1 <= ROUTINE_BURST:
            self._routine.take(1, 0, now)
            return False
        return all(2 * account.room(cap.limit) > cap.limit for cap in account.caps)

    def _start(self, account: Account, epoch: str | None, is_routine: bool) -> None:
        if account.is_one_of_many and self._in_line >= MOST_IN_LINE:
            return
        self._in_line += account.is_one_of_many
        task = account.reading = asyncio.create_task(self._read(account))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        is_needed = account.unread or not account.is_current or account.may_start
        if not account.is_known or (is_needed and not is_routine):
            self._awaited[task] = asyncio.get_running_loop().time() + LONGEST_WAIT
        if not is_routine:
            account.read_every = RARELY if account.is_one_of_many and not account.read_at else SOON
        account.read_in = epoch

    async def _read(self, account: Account) -> None:
        try:
            # Another worker's reading can overtake this one, which then says nothing about the new figures.
            is_done = await self._read_once(account) or await self._read_once(account)
            await self._cover_family(account)
        except Exception as error:
            is_done = False
            self._set_failing(type(error).__name__)
        else:
            self._set_failing(None)
        finally:
            self._in_line -= account.is_one_of_many
            if account.reading:
                self._awaited.pop(account.reading, None)
            account.reading = None
        if not is_done or (account.unread and account.read_every > USUALLY):
            account.read_every = SOON
        account.read_at, account.unread_then = self._clock.now() + account.read_every, account.unread
        is_rare = account.is_one_of_many and not account.unread
        account.read_every = min(2 * account.read_every, RARELY if is_rare else USUALLY)

    async def _read_once(self, account: Account) -> bool:
        """Return False if the account's earlier spend, its budget or the epoch changed meanwhile."""
        worker = account.worker
        await self._sharing.exchange([account])
        before, epoch, was_known = self._accounts.earlier_in(account), worker.epoch, worker.known_since is not None
        was_stale = account.is_stale and self._accounts.is_counted(account)
        reading = await self._ask(account)
        is_ready = await self._sharing.exchange([account])
        account.opening = reading.spent if was_known else None
        if self._accounts.earlier_in(account) != before or worker.epoch != epoch or account.is_stale != was_stale:
            return False
        if before and not is_ready:
            return True  # Without the other workers' totals, their spend would be counted twice.
        totals = {name: total for name, total in account.counted_totals().items() if total.ledger == worker.ledger}
        unreported = sum(total.allowance for total in totals.values() if total.worker in worker.silent)
        unreported += account.own - account.unbooked
        earlier = replace(before, epoch=None) if before and account.is_stale else before
        after = derive_baseline(earlier, totals, reading, unreported, epoch)
        if before and after.least != before.least:
            account.read_every = SOON
        if before is None or account.is_stale or replace(after, version=before.version) != before:
            account.is_stale = False
            self._take(account, after, is_ready)
            await self._sharing.exchange([account])
        return True

    async def _ask(self, account: Account) -> LedgerReading:
        totals, own = account.counted_totals(), account.own - account.unbooked
        ended = {name: total for name, total in totals.items() if account.has_ended(total)}
        async with asyncio.timeout(READ_TIMEOUT):
            # Without Redis, every total is from this data folder, whose journals a reading includes.
            closed: Set[str] = {total.journal for total in ended.values()}
            if closed and account.worker.is_shared:
                closed = await self._ledger.closed_among(closed)
            spent = await self._spent(account.subject, account.is_one_of_many)
        complete = [
            name
            for name, total in ended.items()
            if total.journal in closed or (total.version == FINAL and not total.held and total.drained == total.spent)
        ]
        return LedgerReading(spent, own, {name: total.drained for name, total in totals.items()}, complete)

    async def _spent(self, subject: AccountScope, takes_turns: bool) -> Money:
        if not takes_turns:
            return await self._ledger.spent(subject)
        async with self._turn:
            loop = asyncio.get_running_loop()
            await asyncio.sleep(self._next_turn - loop.time())
            self._next_turn = loop.time() + PAUSE
            return await self._ledger.spent(subject)

    async def _cover_family(self, account: Account) -> None:
        """Read the tenant's spend once, as a bound for the users or tags that first call while the database is away."""
        if account.is_one_of_many and self._accounts.lacks_bound(account):
            async with self._turn, asyncio.timeout(READ_TIMEOUT):
                if self._accounts.lacks_bound(account):
                    began, whole = self._clock.wall(), account.subject._replace(field=None, value=None)
                    self._accounts.set_bound(account, began, await self._ledger.spent(whole))

    def _take(self, account: Account, earlier: LedgerBaseline, is_ready: bool) -> None:
        self._accounts.set_earlier(account, earlier if is_ready else replace(earlier, version=0, epoch=None))
        self._sharing.report(account)

    def _set_failing(self, cause: str | None) -> None:
        if cause and not self.is_failing:
            message = "Budgets cannot read the ledger. Until it is back, a call under one with no figure gets 503."
            log.error(message, extra={"fields": {"cause": cause}})
        elif self.is_failing and not cause:
            log.warning("Budgets can read the ledger again.")
        self.is_failing = cause is not None
        self._wait_again_at = self._clock.now() + READ_TIMEOUT if cause else 0
