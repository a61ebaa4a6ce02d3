"""Calls that only other calls' holds keep out.

They stand apart from the lines for rate limits, where a small call that fits would be stuck behind a large one.
"""

import asyncio
import math

from gateway.model.money import Money
from gateway.state.budgets.account import Account
from gateway.state.queue import Queue

_TIMER_SLACK = 0.002


class Waiting:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._waiters: dict[Account, dict[asyncio.Future[None], Money]] = {}

    async def wait(self, account: Account, amount: Money, size: int, seconds: float) -> None:
        woken = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(account, {})
        waiters[woken] = amount
        self._queue.calls += 1
        self._queue.bytes += size
        try:
            await asyncio.wait([woken], timeout=seconds + _TIMER_SLACK if math.isfinite(seconds) else None)
        finally:
            self._queue.calls -= 1
            self._queue.bytes -= size
            del waiters[woken]
            if not waiters:
                del self._waiters[account]

    def wake(self, account: Account, workers: int) -> None:
        """In order of arrival, as many as there is room for, and those that can no longer hope."""
        if not (waiters := self._waiters.get(account)) or not (cap := account.tightest):
            return
        room = account.room(cap.limit, workers)
        for woken, amount in waiters.items():
            if amount <= room:
                room -= amount
            elif account.could_fit(amount, cap.limit, workers):
                continue
            if not woken.done():
                woken.set_result(None)

    def wake_all(self) -> None:
        for waiters in self._waiters.values():
            for woken in waiters:
                if not woken.done():
                    woken.set_result(None)
