"""Calls that only other calls' holds keep out.

They stand apart from the lines for rate limits, where a small call that fits would be stuck behind a large one.
"""

import asyncio
from functools import partial

from gateway.model.money import Money
from gateway.state.asks import Ask
from gateway.state.budgets.account import Account
from gateway.state.room import Measure, Room, Seat

_TIMER_SLACK = 0.002


class Waiting:
    def __init__(self, room: Room) -> None:
        self._room = room
        self._waiters: dict[Account, dict[asyncio.Future[None], Money]] = {}
        self.accounts = self._waiters.keys()

    async def wait(self, account: Account, amount: Money, ask: Ask, seconds: float) -> Measure | None:
        """Gives the queue's bound, if that kept the call out or ended its wait."""
        woken = asyncio.get_running_loop().create_future()
        seat = Seat(ask.tenant.name, ask.size, partial(_wake, woken))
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
