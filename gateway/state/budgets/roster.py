"""Keeps this worker on the list of those that may spend, and decides when Redis has all of their records."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct

from gateway.model.clock import Clock
from gateway.state.budgets.table import AccountTable
from gateway.state.redis.batcher import ScriptBatcher

log = logging.getLogger("gateway.state")

SILENT_AFTER = 5.0
ALLOWANCES_LAST = 3600  # from a worker's last contact with Redis
WRITE_OFF_AFTER = ALLOWANCES_LAST + 300
ROLL_CALL = 10.0  # the least time that workers have to come back to a Redis that has lost data
_ASK_LEDGER_EVERY = 0.5


class RosterEntry(Struct, array_like=True):
    """What a worker says of itself in the roster."""

    divisor: int
    restored: str = ""  # the `memory` in which it has put back its records
    complete: str = ""  # the `memory` in which it has found every worker's records
    drained_until: float = 0  # on Redis's clock: the calls that it admitted on an earlier roster are in the database


_decode = msgspec.json.Decoder(RosterEntry).decode


def _encode(attendance: RosterEntry) -> str:
    return msgspec.json.encode(attendance).decode()


class WorkerRoster:
    """When Redis has lost data, `on_loss` is called at once, and `restore` is then awaited until it returns True."""

    def __init__(
        self,
        redis: ScriptBatcher,
        accounts: AccountTable,
        clock: Clock,
        on_loss: Callable[[], None],
        restore: Callable[[], Awaitable[bool]],
    ) -> None:
        self.stamp: str | None = None  # of the roster as this worker knows it. None while that may be out of date
        self._redis = redis
        self._accounts = accounts
        self._clock = clock
        self._on_loss, self._restore = on_loss, restore
        self._memory = ""
        self._complete = ""
        self._peers: dict[str, tuple[str, RosterEntry]] = {}  # each with the time of its last heartbeat
        self._reply: dict[str, Any] = {}
        self._was_away = False
        self._back_at = self._connected_at = 0.0  # on Redis's clock
        self._is_asking = self._must_ask = self._must_announce = self._has_left = False
        self._changed = asyncio.Event()
        self._roll_call: asyncio.Task[None] | None = None
        self._drained_until = 0.0
        self._checkpoint: tuple[float, float] | None = None  # a time on Redis's clock, and the same on this worker's
        self._calls_ended_at: float | None = None

    @property
    def is_complete(self) -> bool:
        """Whether Redis is up and has the records of every worker that can still spend."""
        return self._redis.up and not self._was_away and self._complete == self._memory != ""

    def attend(self, *, announce: bool = False) -> None:
        """Send this worker's heartbeat and read the roster. With `announce`, the other workers then do the same."""
        self._must_ask, self._must_announce = True, self._must_announce or announce
        if self._is_asking or self._has_left or not self._redis.up:
            return
        worker = self._accounts.worker
        self.expire_allowances()
        news = {
            "token": secrets.token_hex(6),
            "was_away": self._was_away,
            "announce": self._must_announce or self._was_away,
            "memory": worker.memory,
            "peers": {peer: _encode(RosterEntry(divisor)) for peer, divisor in worker.peers.items()},
            "former_ids": worker.former_ids,
            "written_off": self._written_off(),
        }
        record = _encode(RosterEntry(worker.divisor, worker.memory, self._complete, self._drained_until))
        self._is_asking, self._must_ask, self._must_announce = True, False, False
        sent_at = self._clock.wall()
        self._redis.post(("attend", worker.id, record, news), None, lambda reply: self._take(reply, sent_at))

    def on_down(self) -> None:
        self.stamp, self._was_away, self._is_asking = None, True, False
        self._changed.set()

    def expire_allowances(self) -> None:
        """After so long without Redis, the others may have written this worker off. It then counts as a new one."""
        worker = self._accounts.worker
        if worker.allowances_end is not None and self._clock.wall() > worker.allowances_end:
            worker.allowances_end = worker.joined_at = worker.known_since = self.stamp = None
            for account in self._accounts.by_key.values():
                account.drop_allowance()
                self._accounts.save(account)
            self._accounts.save_worker()

    async def settled(self, seconds: float) -> None:
        """Wait for the roster, and for a roll call that is under way."""
        while self._is_asking and await self._redis.request(("nothing",)) is not None:
            pass
        if self._roll_call:
            await asyncio.wait([self._roll_call], timeout=seconds)

    async def leave(self, gives_up_place: bool) -> None:
        """A worker that keeps its place leaves its allowances to its successor in the data folder."""
        self._has_left = True
        if self._roll_call:
            self._roll_call.cancel()
            await asyncio.wait([self._roll_call])
        if gives_up_place:
            await self._redis.request(("retire", self._accounts.give_up_place()))

    def _take(self, reply: dict[str, Any], sent_at: float) -> None:
        self._is_asking = False
        if self._has_left:
            return
        worker, now = self._accounts.worker, float(reply["now"])
        if self._was_away or not self._reply:
            self._back_at, self._connected_at = now if self._was_away else 0, now
        fields = iter(reply["workers"])
        listed = {peer: text.partition(" ") for peer, text in zip(fields, fields, strict=True) if peer != worker.id}
        self._peers = {peer: (heard, _decode(record)) for peer, (heard, _, record) in listed.items()}
        is_new = reply["memory"] != (self._memory or worker.memory)
        # After an outage, a peer's last heartbeat does not show that it has reported what it spent meanwhile.
        heard_since = max(now - SILENT_AFTER, self._back_at)
        self.stamp, self._memory, self._reply, self._was_away = reply["stamp"], reply["memory"], reply, False
        if worker.epoch != reply["epoch"]:
            worker.epoch, worker.counted_since = reply["epoch"], self._clock.wall()
        worker.peers = {peer: attendance.divisor for peer, (_, attendance) in self._peers.items()}
        worker.silent = frozenset(peer for peer, (heard, _) in self._peers.items() if float(heard) < heard_since)
        worker.allowances_end = sent_at // 60 * 60 + ALLOWANCES_LAST  # It is saved, so it changes once a minute.
        if len(worker.peers) >= worker.divisor:
            worker.divisor, self._must_ask = len(worker.peers) + 1, True
        self._note_progress(now, is_new)
        self._accounts.save_worker()
        if is_new:
            self._on_loss()
        if not self.is_complete and (self._roll_call is None or self._roll_call.done()):
            self._roll_call = asyncio.create_task(self._call_the_roll())
        self._changed.set()
        self._redis.send_now()  # Exchanges were waiting for the roster.
        if self._must_ask:
            self.attend()

    def _note_progress(self, now: float, is_new: bool) -> None:
        """Starting allowances are safe once the calls admitted without regard to them are in the database."""
        worker, clock = self._accounts.worker, self._clock
        if is_new:  # Another server has another clock.
            worker.joined_at, self._drained_until, self._checkpoint = None, 0, None
        if worker.joined_at is None:
            worker.joined_at = now
        if self._checkpoint is None:
            self._checkpoint, self._calls_ended_at = (now, clock.wall()), None
        if self._calls_ended_at is None and self._accounts.calls.oldest_start() > self._checkpoint[1]:
            self._calls_ended_at = clock.now()
        if self._calls_ended_at is not None and clock.now() - self._accounts.ledger.lag() >= self._calls_ended_at:
            self._drained_until, self._checkpoint = self._checkpoint[0], None
        attendances = [attendance for _, attendance in self._peers.values()]
        if worker.known_since is None and all(one.drained_until > worker.joined_at for one in attendances):
            worker.known_since = clock.wall() if self.is_complete else None

    def _written_off(self) -> dict[str, str]:
        now = float(self._reply.get("now", 0))
        if self._was_away or not self._peers or now < self._connected_at + ROLL_CALL:
            return {}
        began = now - self._reply["age"]  # for a peer that was put back from another worker's memory
        return {
            peer: heard for peer, (heard, _) in self._peers.items() if now - (float(heard) or began) > WRITE_OFF_AFTER
        }

    async def _call_the_roll(self) -> None:
        worker, has_warned = self._accounts.worker, False
        while self._redis.up and not self.is_complete:
            memory = self._memory
            self._changed.clear()
            if worker.memory != memory:
                if await self._restore() and memory == self._memory:
                    worker.memory = memory
                    self._accounts.save_worker()
                    self.attend(announce=True)
            elif await self._is_everyone_back() and memory == self._memory:
                self._complete = memory
                self.attend(announce=True)
                self._accounts.on_upheaval()
                return
            else:
                if self._reply["age"] > 2 * ROLL_CALL and not has_warned:
                    has_warned = True
                    log.error(
                        "Budgets wait for workers that write to the ledger but have not reached Redis, or for the "
                        "database to show that they have stopped. Until then, calls have only this worker's allowances."
                    )
                try:
                    async with asyncio.timeout(_ASK_LEDGER_EVERY):
                        await self._changed.wait()
                except TimeoutError:
                    self.attend()

    async def _is_everyone_back(self) -> bool:
        """The ledger also knows of workers that nobody here remembers, and tells a dead worker from a cut-off one."""
        if any(attendance.complete == self._memory for _, attendance in self._peers.values()):
            return True
        absent = {peer for peer, (_, attendance) in self._peers.items() if attendance.restored != self._memory}
        if absent and (self._reply["age"] < ROLL_CALL or absent - self._accounts.worker.silent):
            return False
        connected: int = self._reply["connected"]
        try:
            return await self._accounts.ledger.count_running() <= connected
        except Exception:  # The drain logs that the database is away.
            return not absent
