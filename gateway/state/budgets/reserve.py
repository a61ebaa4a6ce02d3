"""Takes one attempt through its budgets: reads them, takes the hold, and waits for others' holds to end.

Calls that only other calls' holds keep out.

They stand apart from the lines for rate limits, where a small call that fits would be stuck behind a large one.
"""

import asyncio
import dataclasses
import random
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from gateway.model.clock import Clock
from gateway.model.money import Money
from gateway.model.record import BUDGET_LIMIT
from gateway.state.admission import AdmissionRequest, Permit, Refusal, RefusalReason
from gateway.state.budgets.account import Account, BudgetLimit, find_short
from gateway.state.budgets.alerts import ThresholdAlerts
from gateway.state.budgets.reader import SpendReader
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.table import AccountTable
from gateway.state.budgets.types import Spender
from gateway.state.limits.store import OVER_BUDGET, Reservation
from gateway.state.limits.targets import TargetState
from gateway.state.queue.admit import QueuedAdmission
from gateway.state.queue.capacity import QueueBound, QueueCapacity, QueueSlot
from gateway.state.queue.scheduler import WaitQueue
from gateway.state.refusals import crowded_out

# While other workers give back their allowances or put back their records, or the ledger is read again.
PAUSES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, *[0.2] * 17)
# A waiting call is woken when a hold ends. This is how long a lost notice could go unnoticed.
_ASK_AGAIN_AFTER = 2.0


class BudgetAdmission:
    def __init__(
        self,
        admission: QueuedAdmission,
        queue: WaitQueue,
        accounts: AccountTable,
        sharing: CounterSync,
        reader: SpendReader,
        alerts: ThresholdAlerts,
        clock: Clock,
    ) -> None:
        self.waiting = BudgetWaiters(queue.room)
        self._admission = admission
        self._room = queue.room
        self._accounts = accounts
        self._sharing = sharing
        self._reader = reader
        self._alerts = alerts
        self._clock = clock

    async def request(
        self, request: AdmissionRequest, claim: Reservation, route: TargetState
    ) -> Permit | Refusal | None:
        """Try once to admit the attempt. None means that the account `claim.short` can never fit it."""
        accounts = claim.accounts
        for account in accounts:
            account.users += 1
        try:
            if self._reader.start_due(accounts):
                await self._reader.wait_for(accounts)
            # A call that can never fit should not stand in line for a rate limit first.
            short = find_short(accounts, claim.least_cost) if self._room.calls else None
            if short and short.tightest and not short.could_fit(claim.least_cost, short.tightest.limit):
                claim.short = short
                return None
            return await self._admission.admit(request, claim, route)
        finally:
            for account in accounts:
                account.users -= 1

    async def reserve(self, claim: Reservation) -> bool:
        """Hold the attempt's cost in all of its accounts, or set `claim.short` and return False."""
        accounts, amount = claim.accounts, claim.worst_case
        self._sharing.check_allowances(accounts)
        if find_short(accounts, amount):
            is_ready = await self._ask_for_room(claim)
            # Other workers' allowances do not make a call smaller, as long as they can be recalled.
            amount = _size_hold(claim, may_recall=is_ready and not claim.insists)
            if short := find_short(accounts, amount):
                claim.short = short
                return False
        claim.held = amount
        for account in accounts:
            account.held += amount
            self._accounts.save_if_due(account)
            self._sharing.report(account)
        return True

    def release(self, claim: Reservation) -> None:
        """End the hold of an attempt that a rate limit has kept out after all."""
        for account in claim.accounts:
            account.held -= claim.held
            self._accounts.save_if_due(account)
            self._sharing.report(account)
            self.waiting.wake(account)

    async def keep_asking(
        self,
        request: AdmissionRequest,
        spender: Spender,
        claim: Reservation,
        route: TargetState,
        answer: Refusal | None,
        start: float,
    ) -> Permit | Refusal:
        """`answer` is the first, which was asked for at `start`."""
        if answer and answer.reason != "over_budget":
            return answer
        awaited: set[Account] = set()
        pauses = iter(PAUSES)
        try:
            while (refusal := await self._wait(request, claim, start, pauses, awaited)) is None:
                claim.accounts, claim.short = self._accounts.of(spender), None
                turn = replace(request, max_wait=max(0, start + request.max_wait - self._clock.now()))
                verdict = await self.request(turn, claim, route)
                waited = self._clock.now() - start
                if isinstance(verdict, Permit):
                    verdict.request = request
                    if awaited:
                        verdict.waited, verdict.waited_for = waited, verdict.waited_for or BUDGET_LIMIT
                    return verdict
                if verdict and verdict.reason != "over_budget":
                    return dataclasses.replace(verdict, waited=waited)
            return refusal
        finally:
            for account in awaited:  # Room that it was woken for and did not take is another's.
                self.waiting.wake(account)

    async def _ask_for_room(self, claim: Reservation) -> bool:
        """Try to raise this worker's ceilings for the attempt, and return whether Redis was ready."""
        accounts = claim.accounts
        if not self._accounts.worker.is_shared:
            return True
        wanted = _size_hold(claim, may_recall=True)
        if any(one.tightest and wanted > one.room(one.tightest.limit) for one in accounts):
            wanted = 0  # It only needs fresh figures, and should not keep smaller calls out meanwhile.
        for account in accounts:
            account.wanted += wanted
        try:
            return await self._sharing.exchange(accounts)
        finally:
            self._sharing.check_allowances(accounts)
            for account in accounts:
                account.wanted -= wanted
                if wanted:
                    self._sharing.report(account)

    async def _wait(
        self,
        request: AdmissionRequest,
        claim: Reservation,
        start: float,
        pauses: Iterator[float],
        awaited: set[Account],
    ) -> Refusal | None:
        """Wait until asking again is worthwhile, or return the refusal."""
        if (short := claim.short) is None or (cap := short.tightest) is None:
            return None
        cost, sharing, waited = claim.least_cost, self._sharing, self._clock.now() - start
        if not short.could_fit(cost, cap.limit):
            return self._refuse(short, cap, waited)
        is_held_by_calls = short.is_known and cost > short.room(cap.limit) + short.unread + short.out_of_reach
        awaits_own_calls = not sharing.is_connected and cost <= short.usable(cap.limit) + short.held
        if (is_held_by_calls or awaits_own_calls) and waited < request.max_wait:
            for other in awaited - {short}:
                self.waiting.wake(other)
            awaited.add(short)
            sharing.recall(short)
            seconds = min(request.max_wait - waited, _ASK_AGAIN_AFTER)
            full = await self.waiting.wait(short, cost, request, seconds)
            return crowded_out(self._room, full, OVER_BUDGET, 0, self._clock.now() - start) if full else None
        if is_held_by_calls:
            return self._refuse(short, cap, waited)
        needs_reading = not short.is_current or (short.unread > 0 and cost > short.room(cap.limit))
        can_improve = sharing.is_connected and not (needs_reading and self._reader.is_failing)
        if can_improve and (pause := next(pauses, None)):
            if needs_reading:
                self._reader.hurry(short)
            if short.is_current:
                sharing.recall(short)
            # Two workers that ask in step would block each other.
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            return None
        if not claim.insists:
            claim.insists = True
            return None
        lacks_ledger = needs_reading and (sharing.is_ready or not short.is_known)
        reason: RefusalReason = "spend_unknown" if lacks_ledger else "state_unavailable"
        return Refusal(reason, short.budget_status(cap).description, BUDGET_LIMIT, 1, waited, False)

    def _refuse(self, account: Account, cap: BudgetLimit, waited: float) -> Refusal:
        budget_status = account.budget_status(cap)
        self._alerts.note_refusal(account, cap)
        resets_in = max(0, account.end - self._clock.wall())
        return Refusal("over_budget", budget_status.description, BUDGET_LIMIT, resets_in, waited, False, budget_status)


def _size_hold(claim: Reservation, may_recall: bool) -> Money:
    """The worst case if it fits. Otherwise the least cost and half of the room beyond it, so other calls keep some."""
    room = claim.worst_case
    for account in claim.accounts:
        if cap := account.tightest:
            room = min(room, account.room(cap.limit) if may_recall else account.usable(cap.limit))
    return room if room == claim.worst_case else claim.least_cost + max(0, room - claim.least_cost) // 2


_TIMER_SLACK = 0.002


class BudgetWaiters:
    def __init__(self, room: QueueCapacity) -> None:
        self._room = room
        self._waiters: dict[Account, dict[asyncio.Future[None], Money]] = {}
        self.accounts = self._waiters.keys()

    async def wait(
        self, account: Account, amount: Money, request: AdmissionRequest, seconds: float
    ) -> QueueBound | None:
        """Gives the queue's bound, if that kept the call out or ended its wait."""
        woken = asyncio.get_running_loop().create_future()
        seat = QueueSlot(request.tenant.name, request.size, partial(_wake, woken))
        if full := self._room.take(seat):
            return full
        waiters = self._waiters.setdefault(account, {})
        waiters[woken] = amount
        try:
            await asyncio.wait([woken], timeout=seconds + _TIMER_SLACK)
        finally:
            self._room.leave(seat)
            del waiters[woken]
            if not waiters:
                del self._waiters[account]
        return seat.lost_for

    def wake(self, account: Account) -> None:
        """In order of arrival, as many as there is room for, and those that can no longer hope."""
        if not (waiters := self._waiters.get(account)) or not (cap := account.tightest):
            return
        room = account.room(cap.limit)
        for woken, amount in waiters.items():
            if amount <= room:
                room -= amount
            elif account.could_fit(amount, cap.limit):
                continue
            _wake(woken)

    def wake_all(self) -> None:
        for waiters in self._waiters.values():
            for woken in waiters:
                _wake(woken)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
