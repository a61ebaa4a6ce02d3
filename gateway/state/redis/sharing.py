"""Keeps this worker's accounts and Redis's in step. budgets.lua has the sums."""

import asyncio
import logging
import math
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Any

from gateway.model.clock import Clock
from gateway.model.money import Money
from gateway.state.budgets.account import Account
from gateway.state.budgets.accounts import Accounts
from gateway.state.budgets.sharing import Sharing
from gateway.state.claims import Claim
from gateway.state.redis.accounts import chunks, entry_of, take_figures, term_of, totals_of, ttl_of
from gateway.state.redis.batcher import Operation
from gateway.state.redis.operations import LEASE_TTL
from gateway.state.redis.session import Session
from gateway.state.redis.watch import Watch

log = logging.getLogger("gateway.state")

_RENEW_AFTER = LEASE_TTL / 4


class RedisSharing(Sharing):
    def __init__(self, session: Session, accounts: Accounts, clock: Clock) -> None:
        self._session = session
        self._redis = session.batcher
        self._accounts = accounts
        self._clock = clock
        self._watch = Watch(self._redis, accounts, clock, self._refresh)
        self._worker = secrets.token_hex(6)
        self._holds: dict[str, tuple[Claim, float]] = {}  # and when each was last renewed
        self._epoch = ""  # the one in which Redis has all that this worker knows
        self._outages, self._outages_made_up = 0, 0
        self._before_outage: dict[Account, tuple[Money, Money]] = {}  # `counted` and `heard`
        self._syncing: asyncio.Task[None] | None = None
        self._must_sync = False
        self._knows_eviction = False

    @property
    def is_shared(self) -> bool:
        return self._redis.up

    @property
    def shares(self) -> int:
        return 1 if self._redis.up else self._session.workers

    def admit(self, claim: Claim, plain: Operation) -> Operation:
        epoch = self._epoch if self._outages == self._outages_made_up else ""
        terms = [term_of(account, self._clock.wall()) for account in claim.accounts]
        amounts = (str(claim.worst_case), str(claim.least_cost))
        return ("admit_held", False if claim.insists else epoch, *amounts, terms, *plain[1:])

    def read_admit(self, reply: Any, claim: Claim) -> None:
        """After the claim's holds are taken here, if it was admitted."""
        if "figures" not in reply:
            self.sync()
            return
        if any(reply["figures"]):
            self._take(claim.accounts, reply["figures"])
        if "unsure" in reply:
            for account in claim.accounts:
                account.read_after_doubt = -1
                self.offer(account)
        elif "short" in reply:
            claim.short, claim.short_for = claim.accounts[reply["short"] - 1], reply.get("wait", math.inf)

    def payment(self, claim: Claim) -> Operation:
        """Ends the hold and reports the spend. It is safe to repeat."""
        entries = [entry_of(account, self._worker, self._clock.wall()) for account in claim.accounts]
        return ("pay", claim.lease, self.ledger_name, entries)

    def track(self, claim: Claim) -> None:
        self._holds[claim.lease] = (claim, self._clock.now())

    def pay(self, claim: Claim) -> None:
        self._holds.pop(claim.lease, None)
        payment = self.payment(claim)
        self._redis.post(payment, payment, partial(self._paid, claim.accounts, [one.own for one in claim.accounts]))

    def offer(self, account: Account) -> None:
        self._offer(account)

    def hold(self, claim: Claim) -> None:
        self.track(claim)
        self._redis.post(("renew_hold", claim.lease, str(claim.held), LEASE_TTL, self._keys(claim.accounts)))

    async def fetch(self, accounts: Sequence[Account]) -> None:
        if accounts:
            self._take(accounts, await self._redis.ask(("figures", self._keys(accounts))) or ())

    async def claim_alert(self, alert_id: str, account: Account) -> bool | None:
        if self._syncing:
            await asyncio.wait([self._syncing])
        holder = await self._redis.ask(self._alert_claim(alert_id, account))
        if holder is None:
            return True if self._session.workers == 1 else None
        return holder in (0, self._worker)

    def on_down(self) -> None:
        if self._outages == self._outages_made_up:  # The first replies after it may come from a Redis that forgot.
            self._before_outage = {one: (one.counted, one.heard) for one in self._accounts.by_key.values()}
        self._outages += 1
        self._knows_eviction = False
        self._watch.on_down()
        self._accounts.doubts += 1  # What this worker last heard of a quiet account may be hours old.
        self._accounts.on_upheaval()

    def on_beat(self) -> None:
        self._renew(older_than=_RENEW_AFTER)
        if self._accounts.by_key:
            self.sync()
            self._watch.on_beat()

    def on_notice(self, notice: list[Any]) -> None:
        if notice[0] == "roll":
            self.sync()
        elif account := self._accounts.by_key.get(notice[1]):
            account.last_notice = self._accounts.notices = self._accounts.notices + 1
            self._take([account], [notice[2]])

    def sync(self) -> None:
        """Puts back what Redis may have missed or lost, and then answers the roll call."""
        self._must_sync = True
        if self._syncing is None or self._syncing.done():
            self._syncing = asyncio.create_task(self._keep_syncing())

    async def synced(self, seconds: float) -> None:
        if self._syncing:
            await asyncio.wait([self._syncing], timeout=seconds)

    async def _keep_syncing(self) -> None:
        while self._must_sync:
            self._must_sync = False
            outages = self._outages
            was_away = outages != self._outages_made_up
            calls_roll = was_away and bool(self._accounts.by_key)
            epoch = await self._redis.ask(("greet", secrets.token_hex(8), self._session.workers, calls_roll))
            if epoch is None:
                continue
            if was_away or epoch != self._epoch:
                await self._restore(was_emptied=bool(self._epoch) and epoch != self._epoch)
                if outages != self._outages or not self._redis.up:
                    continue
                self._accounts.doubts += bool(self._epoch) or was_away
                self._epoch, self._outages_made_up, self._before_outage = epoch, outages, {}
                self._accounts.on_upheaval()
            await self._redis.ask(("present", self._worker, epoch))
            await self._check_eviction()

    async def _restore(self, was_emptied: bool) -> None:
        self._renew(older_than=0)
        for accounts in chunks(self._accounts.latest_first()):
            for account in accounts:
                if account.spent:
                    self._offer(account, was_emptied, self._last_confirmed(account))
                for alert_id in account.told if was_emptied else ():
                    self._redis.post(self._alert_claim(alert_id, account))
            if await self._redis.ask(("figures", ())) is None:
                return

    async def _check_eviction(self) -> None:
        policy = self._accounts.policy
        if self._knows_eviction or not (policy.budgets or any(one.budgets for one in policy.tenants.values())):
            return
        self._knows_eviction = True
        if (eviction := await self._redis.ask(("eviction_policy",))) and eviction != "noeviction":
            message = "Redis may evict budget keys when it is full. Set its maxmemory-policy to noeviction."
            log.warning(message, extra={"fields": {"maxmemory_policy": eviction}})

    def _renew(self, older_than: float) -> None:
        now = self._clock.now()
        for claim, renewed in self._holds.values():
            if now - renewed >= older_than:
                self.hold(claim)

    def _refresh(self, accounts: Sequence[Account]) -> None:
        self._redis.post(("figures", self._keys(accounts)), None, partial(self._take, accounts))

    def _take(self, accounts: Sequence[Account], figures: Any) -> None:
        for account, own_figures in zip(accounts, figures, strict=False):
            if own_figures:  # Otherwise a later reply of the same batch has them.
                take_figures(account, own_figures, self.ledger_name)
                self._accounts.on_change(account)

    def _paid(self, accounts: Sequence[Account], reported: list[Money], figures: Any) -> None:
        # An earlier payment of the batch has no figures, and a running total that the last one includes.
        if any(figures):
            for account, own in zip(accounts, reported, strict=True):
                account.heard = own
            self._take(accounts, figures)

    def _last_confirmed(self, account: Account) -> list[str]:
        usual = (0, 0) if self._before_outage else (account.counted, account.heard)
        return list(map(str, self._before_outage.get(account, usual)))

    def _offer(self, account: Account, was_emptied: bool = False, before: list[str] | None = None) -> None:
        def confirmed(own: Money, total: Any) -> None:
            account.heard, account.counted = own, max(account.counted, int(total))

        entry = entry_of(account, self._worker, self._clock.wall())
        offer = ("offer", self.ledger_name, entry, totals_of(account, self.ledger_name), was_emptied, before or False)
        self._redis.post(offer, None, partial(confirmed, account.own))

    def _alert_claim(self, alert_id: str, account: Account) -> Operation:
        return ("claim_alert", alert_id, self._worker, ttl_of(account, self._clock.wall()))

    def _keys(self, accounts: Sequence[Account]) -> list[tuple[str, int]]:
        return [(account.key, ttl_of(account, self._clock.wall())) for account in accounts]
