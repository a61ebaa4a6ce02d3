"""Keeps a worker in step with the overrides in the ledger's database."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.control.backup import Backup
from gateway.ledger.errors import FaultLog, LedgerError
from gateway.ledger.overrides import ONE_SHOT_KINDS, Override, OverrideSnapshot, read_if_changed
from gateway.model.money import to_money
from gateway.state.budgets.types import TopUp
from gateway.state.controller import AdmissionController

FILE_NAME = "overrides.json"


class OverrideBackup(Backup[OverrideSnapshot]):
    def __init__(self, data_dir: Path, shared: AdmissionController | None) -> None:
        super().__init__(OverrideSnapshot, "overrides", data_dir / FILE_NAME, "overrides", shared)
        self._saved_version: int | None = None

    async def save(self, edition: OverrideSnapshot) -> None:
        if edition.version != self._saved_version and await self._to_disk(edition):
            self._saved_version = edition.version
        # An empty edition too: it tells a new replica that nothing is disabled.
        await self._to_shared_state(edition)


if TYPE_CHECKING:  # The commands import this package too, and should start fast.
    from gateway.pipeline.runtime import Runtime

log = logging.getLogger("gateway.incidents")

POLL_INTERVAL = 1.0
_COPY_EVERY = 10.0  # even if nothing has changed, since Redis may have come back empty


@asynccontextmanager
async def sync_overrides(runtime: "Runtime", data_dir: Path) -> AsyncIterator[None]:
    """What is in force holds from the first call on."""
    # Without `ledger`, replicas that share a Redis may each have a database, and overrides, of their own.
    copies = OverrideBackup(data_dir, runtime.admission if runtime.policy.ledger else None)
    follower = _OverrideSync(runtime, copies)
    await follower.start()
    runtime.overrides.refresh = follower.refresh
    task = asyncio.create_task(follower.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class _OverrideSync:
    def __init__(self, runtime: "Runtime", copies: OverrideBackup) -> None:
        self._runtime = runtime
        self._copies = copies
        self._edition: OverrideSnapshot | None = None
        self._serving_since = float("inf")
        self._copy_due = 0.0
        self._turn = asyncio.Lock()
        self._fault = FaultLog("overrides cannot be read", "overrides can be read again")

    async def start(self) -> None:
        self._runtime.overrides.known = False
        if kept := await self._copies.from_disk():
            await self._adopt(kept)
        await self.refresh()
        self._serving_since = self._runtime.clock.wall()
        if self._edition is None:
            log.error("this replica has no copy of the overrides, so it refuses calls until the database answers")

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            await self.refresh()

    async def refresh(self) -> None:
        try:
            async with self._turn:
                await self._catch_up()
        except Exception:  # Whatever it is, the next change must still be followed.
            log.exception("following the overrides failed")

    async def _catch_up(self) -> None:
        known, now = self._edition.version if self._edition else None, self._runtime.clock.now()
        try:
            new = await self._runtime.ledger.read(partial(read_if_changed, known=known))
            self._fault.resolve()
        except LedgerError as error:
            self._fault.report(error, effect="the latest copy holds")
            copy = await self._copies.from_shared_state()
            new = copy if copy and (known is None or copy.version > known) else None
        if new:
            await self._adopt(new)
        if self._edition and (new or (now >= self._copy_due and not self._fault.is_failing)):
            self._copy_due = now + _COPY_EVERY
            await self._copies.save(self._edition)

    async def _adopt(self, edition: OverrideSnapshot) -> None:
        runtime, now = self._runtime, self._runtime.clock.wall()
        runtime.overrides.replace(edition.overrides)
        runtime.overrides.known = True
        runtime.admission.set_top_ups(_top_up(each) for each in edition.overrides if each.kind == "top_up")
        done = {name: end for name, end in runtime.overrides.carried_out.items() if end > now}
        runtime.overrides.carried_out = done
        for order in edition.overrides:
            if order.kind in ONE_SHOT_KINDS and order.is_active_at(now) and order.id not in done:
                # An order from before this worker began is about trouble that is past.
                if order.at >= self._serving_since:
                    await self._carry_out(order)
                done[order.id] = order.expires_at or now
        self._edition = edition
        if edition.version:
            standing = sum(each.kind not in ONE_SHOT_KINDS and each.is_active_at(now) for each in edition.overrides)
            log.info("overrides applied", extra={"fields": {"version": edition.version, "in_force": standing}})

    async def _carry_out(self, order: Override) -> None:
        admission, policy = self._runtime.admission, self._runtime.policy
        if order.kind == "cache":
            if not (policy.cache_store or policy.state):  # A shared cache was purged by whoever gave the order.
                await self._runtime.cache.purge(**order.terms)
            return
        provider, model = order.terms["provider"], order.terms.get("model")
        models = [model] if model else [t.model for t in (await admission.snapshot()).targets if t.provider == provider]
        for name in models:
            (admission.clear_pause if order.kind == "pause" else admission.clear_circuit)(provider, name)


def _top_up(override: Override) -> TopUp:
    terms = override.terms
    return TopUp(terms["budget"], terms.get("value") or None, override.at, to_money(terms["amount"]))
