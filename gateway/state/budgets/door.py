"""Takes one attempt through its budgets: reads them, asks for the hold, and waits for others' holds to end."""

import asyncio
import dataclasses
import math
from collections.abc import Iterator

from msgspec.structs import replace

from gateway.model.clock import Clock
from gateway.state.admission import Admission
from gateway.state.asks import Ask, Grant, Refusal
from gateway.state.budgets.account import Account, Cap, find_short
from gateway.state.budgets.accounts import Accounts
from gateway.state.budgets.alerts import Alerts
from gateway.state.budgets.reader import Reader
from gateway.state.budgets.sharing import Sharing
from gateway.state.budgets.terms import Spender
from gateway.state.budgets.waiting import Waiting
from gateway.state.claims import OVER_BUDGET, Claim
from gateway.state.queue import Queue
from gateway.state.refusals import crowded_out
from gateway.state.routes import Route

# While the workers put Redis's figures back. These add up to a little more than the longest roll call.
_PAUSES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, *[0.2] * 17)


class Door:
    def __init__(
        self,
        admission: Admission,
        queue: Queue,
        accounts: Accounts,
        sharing: Sharing,
        reader: Reader,
        alerts: Alerts,
        clock: Clock,
    ) -> None:
        self.waiting = Waiting(queue.room)
        self._admission = admission
        self._room = queue.room
        self._accounts = accounts
        self._sharing = sharing
        self._reader = reader
        self._alerts = alerts
        self._clock = clock

    async def ask(self, ask: Ask, claim: Claim, route: Route) -> Grant | Refusal | None:
        """Once. None: `claim.short` can never fit it."""
        accounts = claim.accounts
        claim.notices_seen = self._accounts.notices
        for account in accounts:
            account.users += 1
        try:
            if self._reader.start_due(accounts):
                await self._reader.wait_for(accounts)
            # A call that can never fit should not stand in line for a rate limit first.
            short = find_short(accounts, claim.least_cost, 1) if self._room.calls else None
            if short and short.tightest and not short.could_fit(claim.least_cost, short.tightest.limit, 1):
                claim.short = short
                return None
            return await self._admission.admit(ask, claim, route)
        finally:
            for account in accounts:
                account.users -= 1

    async def keep_asking(
        self, ask: Ask, spender: Spender, claim: Claim, route: Route, answer: Refusal | None, start: float
    ) -> Grant | Refusal:
        """`answer` is the first, which was asked for at `start`."""
        if answer and answer.reason != "over_budget":
            return answer
        awaited: set[Account] = set()
        pauses = iter(_PAUSES)
        try:
            while (refusal := await self._wait(ask, claim, start, pauses, awaited)) is None:
                claim.accounts, claim.short, claim.short_for = self._accounts.of(spender), None, math.inf
                turn = replace(ask, max_wait=max(0, start + ask.max_wait - self._clock.now()))
                verdict = await self.ask(turn, claim, route)
                waited = self._clock.now() - start
                if isinstance(verdict, Grant):
                    verdict.ask = ask
                    if awaited:
                        verdict.waited, verdict.waited_for = waited, verdict.waited_for or "budget"
                    return verdict
                if verdict and verdict.reason != "over_budget":
                    return dataclasses.replace(verdict, waited=waited)
            return refusal
        finally:
            for account in awaited:  # Room that it was woken for and did not take is another's.
                self.waiting.wake(account, self._sharing.shares)

    async def _wait(
        self, ask: Ask, claim: Claim, start: float, pauses: Iterator[float], awaited: set[Account]
    ) -> Refusal | None:
        """Until asking again is worthwhile."""
        if (short := claim.short) is None:
            pause = next(pauses, None)
            claim.insists = pause is None
            await asyncio.sleep(pause or 0)
        elif cap := short.tightest:
            waited = self._clock.now() - start
            if waited >= ask.max_wait or not short.could_fit(claim.least_cost, cap.limit, self._sharing.shares):
                return self._refuse(short, cap, claim, waited)
            for other in awaited - {short}:
                self.waiting.wake(other, self._sharing.shares)
            awaited.add(short)
            # An answer that crossed with a change may be out of date already.
            if short.last_notice <= claim.notices_seen:
                seconds = min(ask.max_wait - waited, claim.short_for)
                if full := await self.waiting.wait(short, claim.least_cost, ask, seconds):
                    return crowded_out(self._room, full, OVER_BUDGET, 0, self._clock.now() - start)
        return None

    def _refuse(self, account: Account, cap: Cap, claim: Claim, waited: float) -> Refusal:
        standing = account.standing(cap, self._sharing.shares)
        if not standing.is_share or claim.least_cost > account.room(cap.limit, 1):
            self._alerts.note_refusal(account, cap)
        resets_in = max(0, account.subject.end - self._clock.wall())
        return Refusal("over_budget", standing.words, "budget", resets_in, waited, False, standing)
