"""Exchanges this worker's running totals for the other workers', and raises its ceilings as far as they leave room.

A worker lowers its ceiling before Redis hears of it, and raises it only after Redis has stored the higher one. The
reply shows every ceiling that was stored earlier, so two workers never take the same room.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.model.clock import Clock
from gateway.model.money import Money
from gateway.state.budgets.account import ALLOWANCE_PARTS, Account, starting_allowance
from gateway.state.budgets.records import FINAL, LedgerBaseline, RunningTotal
from gateway.state.budgets.roster import WorkerRoster
from gateway.state.budgets.sync import CounterSync
from gateway.state.budgets.table import AccountTable
from gateway.state.redis.batcher import Operation, Rider
from gateway.state.redis.session import BEAT_EVERY, RedisSession

log = logging.getLogger("gateway.state")

CHUNK = 200  # Work on many accounts must not hold up the calls that share the connection.
RECALL_LASTS = 30.0
_KEEP_AFTER_END = 86_400
_LEDGER = "ledger:"  # starts the field of a ledger's earlier spend
_decode_total = msgspec.json.Decoder(RunningTotal).decode
_decode_earlier = msgspec.json.Decoder(LedgerBaseline).decode


class RedisCounterSync(CounterSync):
    def __init__(self, session: RedisSession, accounts: AccountTable, clock: Clock) -> None:
        self._session = session
        self._redis = session.batcher
        self._accounts = accounts
        self._clock = clock
        self.roster = WorkerRoster(self._redis, accounts, clock, self._on_loss, self._restore)
        self._changed: dict[Account, None] = {}
        self._urgent: dict[Account, None] = {}  # those that somebody waits for, which go first
        self._sent: list[Account] = []
        self._notices: dict[Account, str] = {}
        self._undrained: set[Account] = set()
        self._eviction_check: asyncio.Task[None] | None = None
        self._redis.rider = self._next_exchange
        accounts.on_drop = self._on_drop

    @property
    def is_connected(self) -> bool:
        return self._redis.up

    @property
    def is_ready(self) -> bool:
        return self.roster.is_complete

    def check_allowances(self, accounts: Sequence[Account]) -> None:
        self.roster.expire_allowances()
        if self.roster.is_complete:
            return
        for account in accounts:
            if account.may_start and (cap := account.tightest) and self._is_start_safe(account, cap.limit):
                allowance = starting_allowance(cap.limit, account.worker.divisor)
                account.ceiling, account.ceiling_limit = max(account.ceiling, allowance), cap.limit

    def report(self, account: Account) -> None:
        self._changed[account] = None
        if self._is_recalled(account):
            self._notices.setdefault(account, "freed")
        self._redis.send_soon()

    async def exchange(self, accounts: Sequence[Account]) -> bool:
        # An exchange that is under way was made up before this call, so it does not count.
        wanted = [(account, account.exchanges + 1 + (account in self._sent)) for account in accounts]
        while self._redis.up and (wanted := [pair for pair in wanted if pair[0].exchanges < pair[1]]):
            self._urgent.update((account, None) for account, _ in wanted)
            if self.roster.stamp is None:
                self.roster.attend()
            await self._redis.request(("nothing",))
        return self.roster.is_complete

    def recall(self, account: Account) -> None:
        if account.worker.peers and self._redis.up:
            account.recalled_at, self._notices[account] = self._clock.now(), "recall"
            self._send_now(account)

    async def claim_alert(self, alert_id: str, account: Account) -> bool | None:
        if not await self.exchange([account]):
            return None if account.worker.peers or self._redis.up else True
        holder = await self._redis.request(self._alert_claim(alert_id, account))
        return None if holder is None else holder in (0, account.name)

    async def close(self) -> None:
        if self._eviction_check:
            await asyncio.wait([self._eviction_check])
        await self.roster.leave(gives_up_place=await self._send_all())

    def on_up(self) -> None:
        self.roster.attend()
        self._eviction_check = asyncio.create_task(self._check_eviction())

    def on_down(self) -> None:
        self._changed.update(dict.fromkeys([*self._sent, *self._urgent]))
        self._sent, self._urgent = [], {}
        self.roster.on_down()
        self._accounts.on_upheaval()

    def on_beat(self) -> None:
        self.roster.attend()
        if self._accounts.ledger.lag() < BEAT_EVERY:
            self._changed.update(dict.fromkeys(self._undrained))
            self._undrained.clear()

    def on_notice(self, notice: list[Any]) -> None:
        kind, sender, *about = notice
        if sender == self._accounts.worker.id:
            return
        if kind == "roster":
            self.roster.attend()
        elif kind == "recall":
            account = self._accounts.with_key(*about)
            account.recalled_at = self._clock.now()
            self._notices.setdefault(account, "freed")
            self._send_now(account)
        elif (awaited := self._accounts.by_key.get(about[0])) and self._accounts.is_awaited(awaited):
            self._send_now(awaited)

    def _send_now(self, account: Account) -> None:
        self._urgent[account] = None
        self._redis.send_now()

    def _is_recalled(self, account: Account) -> bool:
        return account.recalled_at is not None and self._clock.now() < account.recalled_at + RECALL_LASTS

    def _is_start_safe(self, account: Account, limit: Money) -> bool:
        """The others have left room since `known_since`. What they admitted earlier must not have taken it."""
        since = account.worker.known_since
        if since is None or not self._accounts.remembers_all(account):
            return False
        if account.opening is not None:
            return account.opening <= limit // ALLOWANCE_PARTS
        return since <= account.subject.start and self._accounts.bound_for(account) == 0

    def _next_exchange(self) -> Rider | None:
        """Called as each batch leaves, so an account has at most one exchange under way, with its latest figures."""
        if self.roster.stamp is None or not (self._urgent or self._changed):
            return None
        sent = self._sent = list(dict.fromkeys([*islice(self._urgent, CHUNK), *islice(self._changed, CHUNK)]))
        for account in sent:
            self._urgent.pop(account, None)
            self._changed.pop(account, None)
        if self._urgent or self._changed:
            self._redis.send_now()
        lag = self._accounts.ledger.lag()
        ceilings, requests = zip(*(self._request(account, lag) for account in sent), strict=True)
        return ("exchange", self.roster.stamp, requests), partial(self._take_all, self.roster.stamp, sent, ceilings)

    def _request(self, account: Account, lag: float) -> tuple[Money | None, Operation]:
        """Return the ceiling that is asked for, or None if no running total is sent, and the request for Redis."""
        worker, used, now = account.worker, account.own + account.held, self._clock.now()
        is_recalled = self._is_recalled(account)
        is_idle = account.is_one_of_many and not (used or account.wanted)
        asked = account.desired_ceiling(keeps_allowance=not is_recalled and not is_idle)
        if not account.caps and not is_recalled:
            asked = account.ceiling  # It is from the disk, and no call has shown its limit yet.
        if not (self.roster.is_complete and account.is_current):
            asked = min(asked, max(account.ceiling, used))
        is_listed = bool(asked or used or account.recalled_at is not None)
        if is_listed and account.may_start and account.tightest and not is_recalled:
            # If the reply is lost, this worker goes on with its starting allowance.
            asked = max(asked, starting_allowance(account.tightest.limit, worker.divisor))
        must_save = asked < account.ceiling or (is_listed and not account.version)
        account.ceiling, account.may_start = min(account.ceiling, asked), account.may_start and not is_recalled
        account.version += is_listed
        if must_save:
            self._accounts.save(account)

        records = self._unsent_records(account)
        stored = (earlier for name, earlier in account.earlier.items() if _LEDGER + name not in records)
        removed = [name for earlier in stored for name in earlier.absorbed if name in account.totals]
        if is_listed:
            self._note_drained(account, lag, now)
            records[account.name] = account.running_total(self._accounts.ledger.journal, asked)
        elif account.version:
            removed.append(account.name)
        kind = self._notices.pop(account, None)
        notice = kind and (kind, worker.id, account.key, account.end, account.family, account.is_one_of_many)
        request = (account.key, self._ttl(account), _encode_all(records), removed, notice or False)
        return asked if is_listed else None, request

    def _unsent_records(self, account: Account) -> dict[str, RunningTotal | LedgerBaseline]:
        records: dict[str, RunningTotal | LedgerBaseline] = {
            _LEDGER + name: one for name, one in account.earlier.items()
        }
        records.update(account.totals)
        return {field: one for field, one in records.items() if one.version > account.in_redis.get(field, 0)}

    def _note_drained(self, account: Account, lag: float, now: float) -> None:
        booked, (noted_at, noted) = account.own - account.unbooked, account.draining
        if not lag or now - lag > noted_at:
            account.drained, account.draining = noted if lag else booked, (now, booked)
        if account.drained < account.own:
            self._undrained.add(account)

    def _take_all(self, stamp: str, accounts: list[Account], ceilings: Sequence[Money | None], replies: Any) -> None:
        self._sent = []
        if not replies or stamp != self.roster.stamp:
            self._changed.update(dict.fromkeys(accounts))
            if stamp == self.roster.stamp:
                self.roster.stamp = None
                self.roster.attend()
            self._redis.send_now()
            return
        for account, asked, (existed, fields) in zip(accounts, ceilings, replies, strict=True):
            if existed or not account.in_redis or not account.spent:
                self._take(account, asked, fields)
            else:  # Redis has evicted it.
                account.in_redis, account.is_stale, account.read_at = {}, True, 0
                self.report(account)

    def _take(self, account: Account, asked: Money | None, fields: list[str]) -> None:
        before, ceiling = self._accounts.earlier_in(account), account.ceiling
        totals, earlier, account.in_redis = {}, {}, {}
        pairs = iter(fields)
        for field, text in zip(pairs, pairs, strict=True):
            if field.startswith(_LEDGER):
                spend = earlier[field.removeprefix(_LEDGER)] = _decode_earlier(text)
                account.in_redis[field] = spend.version
            elif field != account.name:
                total = totals[field] = _decode_total(text)
                account.in_redis[field] = total.version
                if total.worker == account.worker.id and total.version != FINAL:
                    # A predecessor's, which the disk had forgotten. It may have used all of its allowance.
                    totals[field] = replace(total, version=FINAL, held=total.held + total.allowance, allowance=0)
        if own := account.earlier.get(ledger := account.worker.ledger):
            if ledger not in earlier:  # Redis keeps no figure of zero, and starts its versions again.
                earlier[ledger] = replace(own, version=min(own.version, 1))
            elif own.version > earlier[ledger].version:  # It was read during this exchange.
                earlier[ledger] = own
        account.totals, account.earlier = totals, earlier
        account.recount()
        account.exchanges += 1
        if asked is not None:
            account.may_start = False
            if self.roster.is_complete:
                account.raise_ceiling(asked)
            if asked > max(account.ceiling, account.own + account.held):
                self.report(account)
        if account.ceiling != ceiling or self._accounts.earlier_in(account) != before:
            self._accounts.save(account)
        self._accounts.on_change(account)

    def _on_loss(self) -> None:
        for account in self._accounts.by_key.values():
            account.in_redis = {}
            self._changed[account] = None

    async def _restore(self) -> bool:
        told = [(alert_id, account) for account in self._accounts.by_key.values() for alert_id in account.told]
        for alert_id, account in told:
            self._redis.post(self._alert_claim(alert_id, account))
        return await self._send_all()

    async def _send_all(self) -> bool:
        """Return whether Redis has had every change so far."""
        accounts = list(dict.fromkeys([*self._sent, *self._urgent, *self._changed]))
        for start in range(0, len(accounts), CHUNK):
            await self.exchange(accounts[start : start + CHUNK])
        return await self._redis.request(("nothing",)) is not None

    def _on_drop(self, account: Account) -> None:
        """End the running total of an account that has left the table."""
        self._undrained.discard(account)
        self._notices.pop(account, None)
        self._urgent.pop(account, None)
        self._changed.pop(account, None)
        if account.own or account.ceiling or account.recalled_at is not None:
            total = replace(account.running_total(self._accounts.ledger.journal, 0), version=FINAL)
            ending = ("store", account.key, self._ttl(account), _encode_all({account.name: total}))
            self._redis.post(ending, ending)

    async def _check_eviction(self) -> None:
        policy = self._accounts.policy
        has_budgets = policy.budgets or any(one.budgets for one in policy.tenants.values())
        if has_budgets and (eviction := await self._redis.request(("eviction_policy",))) and eviction != "noeviction":
            message = "Redis may evict budget keys when it is full. Set its maxmemory-policy to noeviction."
            log.warning(message, extra={"fields": {"maxmemory_policy": eviction}})

    def _alert_claim(self, alert_id: str, account: Account) -> Operation:
        return ("claim_alert", alert_id, account.name, self._ttl(account))

    def _ttl(self, account: Account) -> int:
        return max(0, account.end - int(self._clock.wall())) + _KEEP_AFTER_END


def _encode_all(records: dict[str, RunningTotal | LedgerBaseline]) -> dict[str, str]:
    return {field: msgspec.json.encode(record).decode() for field, record in records.items()}
