"""Keeps a worker's view of prompts and the ledger's in step, and tells people what they must know."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
from sqlalchemy import Connection

from gateway.config.policy import Policy, Webhook
from gateway.control.backup import Backup
from gateway.control.prompts.immutability import edit_fault, edited_versions
from gateway.ledger.errors import LedgerError
from gateway.ledger.prompts import rollbacks, stages, versions
from gateway.model.version import ServedContent, VersionKey
from gateway.pipeline.rollouts import RolloutState
from gateway.pipeline.runtime import Runtime
from gateway.state.controller import AdmissionController

FILE_NAME = "prompts.json"
_NOTE_EVERY = 10.0  # even if nothing has changed, since Redis may have come back empty


class PromptState(msgspec.Struct):
    at: float  # when the ledger was asked
    rolled_back: dict[str, frozenset[str]]
    served: list[tuple[VersionKey, ServedContent]] = []
    by_tenant: dict[str, dict[str, frozenset[str]]] | None = None  # None: the copy is 0.1.0's, and does not say


class PromptBackup(Backup[PromptState]):
    """The data folder's has everything, and the shared state's only the rollbacks."""

    def __init__(self, data_dir: Path, shared: AdmissionController | None) -> None:
        super().__init__(PromptState, "prompts' state", data_dir / FILE_NAME, "rollbacks", shared)
        self._written: object = None
        self._noted = PromptState(0, {})

    async def save(self, at: float, rollouts: RolloutState, replaced: int) -> None:
        """`served` loses no entry, so its size and how many were `replaced` show a change without a look at each."""
        for_all, by_tenant, served = rollouts.rolled_back, rollouts.rolled_back_by_tenant, rollouts.served
        noted = self._noted
        if (for_all, by_tenant) != (noted.rolled_back, noted.by_tenant) or at > noted.at + _NOTE_EVERY:
            self._noted = PromptState(at, for_all, [], by_tenant)
            await self._to_shared_state(self._noted)
        if (state := (for_all, by_tenant, len(served), replaced)) != self._written:
            copy = PromptState(at, for_all, list(served.items()), by_tenant) if for_all or by_tenant or served else None
            if await self._to_disk(copy):
                self._written = state


log = logging.getLogger("gateway.prompts")

# How long another replica's shares may stand before this worker enters its own again. That replica may be gone.
_PATIENCE = 120.0
# Rollbacks are followed at every turn. Comparing every prompt with the ledger is spread out in a very large policy.
_COMPARED_PER_SECOND = 250
_STAGES_PER_TRANSACTION = 250


class WebhookPoster(Protocol):
    def post(self, webhook: Webhook | None, event: str, text: str, fields: dict[str, Any], /) -> None: ...


class PromptSync:
    """Every method raises Unavailable, and can then be called again."""

    def __init__(self, runtime: Runtime, alerts: WebhookPoster | None, copies: PromptBackup) -> None:
        self._runtime, self._alerts, self._copies = runtime, alerts, copies
        self._known_at = 0.0  # when the ledger gave the rollbacks that this worker follows
        self._stored: set[VersionKey] = set()
        self._replaced = 0  # served versions whose content here gave way to what was stored
        self._agreed: dict[str, tuple[str, float]] = {}  # each prompt's shares, and when the ledger last had them
        self._last_comparison: tuple[Policy | None, float] = None, 0
        self._edits_seen: set[tuple[str, str, str]] = set()

    async def run_once(self) -> None:
        """Reads first, so that a database that refuses writes can still be followed."""
        rollouts, policy, now = self._runtime.rollouts, self._runtime.policy, self._runtime.clock.wall()
        compared, when = self._last_comparison
        compare_all = policy is not compared or abs(now - when) >= len(policy.prompts) // _COMPARED_PER_SECOND
        try:
            undone, stored, shares = await self._runtime.ledger.read(partial(self._read, everything=compare_all))
        except LedgerError:
            await self._follow_copies()
            raise
        self._stored.update(stored)
        self._take_over(stored.items())
        self._follow(_as_copy(undone, now))
        await self._copies.save(now, rollouts, self._replaced)
        await self.save_served()
        if compare_all:
            await self._enter_stages(shares)
            await self._report_edits()
            self._last_comparison = policy, now
        if not all(rollback.announced for rollback in undone):
            await self._announce_rollbacks()

    async def save_served(self) -> None:
        rollouts, now = self._runtime.rollouts, self._runtime.clock.wall()
        if unsaved := {key: rollouts.served[key] for key in rollouts.unsaved}:
            await self._runtime.ledger.write(partial(versions.save, served=unsaved, now=now))
            rollouts.unsaved -= unsaved.keys()

    def _read(
        self, connection: Connection, *, everything: bool
    ) -> tuple[list[rollbacks.Rollback], dict[VersionKey, ServedContent], dict[str, str]]:
        if not everything:
            return rollbacks.in_force(connection), {}, {}
        return rollbacks.in_force(connection), versions.load(connection, self._stored), stages.all_shares(connection)

    async def _follow_copies(self) -> None:
        rollouts = self._runtime.rollouts
        if not self._known_at and (copy := await self._copies.from_disk()):
            self._take_over(copy.served)
            rollouts.unsaved |= dict(copy.served).keys()  # in case the database comes back without them
            self._follow(copy)
        if (copy := await self._copies.from_shared_state()) and copy.at > self._known_at:
            self._follow(copy)
        if not self._known_at:
            # Any candidate may have been rolled back, so none gets its share until this worker knows.
            prompts = self._runtime.policy.prompts.values()
            rollouts.rolled_back = {one.name: frozenset(one.candidates) for one in prompts if one.candidates}

    def _take_over(self, stored: Iterable[tuple[VersionKey, ServedContent]]) -> None:
        served = self._runtime.rollouts.served
        for key, content in stored:
            if served.setdefault(key, content) != content:
                served[key] = content
                self._replaced += 1

    def _follow(self, copy: PromptState) -> None:
        self._known_at, rollouts = copy.at, self._runtime.rollouts
        by_tenant = rollouts.rolled_back_by_tenant if copy.by_tenant is None else copy.by_tenant
        if (copy.rolled_back, by_tenant) != (rollouts.rolled_back, rollouts.rolled_back_by_tenant):
            rollouts.rolled_back, rollouts.rolled_back_by_tenant = copy.rolled_back, by_tenant
            in_force = sorted(f"{name}@{number}" for name, numbers in copy.rolled_back.items() for number in numbers)
            tenants = {name: len(own) for name, own in by_tenant.items()}
            log.info("rollbacks changed", extra={"fields": {"in_force": in_force, "tenants_rolled_back": tenants}})

    async def _enter_stages(self, in_ledger: Mapping[str, str]) -> None:
        clock, prompts, due = self._runtime.clock, self._runtime.policy.prompts, []
        self._agreed = {name: agreed for name, agreed in self._agreed.items() if name in prompts}
        for count, (name, prompt) in enumerate(prompts.items(), 1):
            if count % _STAGES_PER_TRANSACTION == 0:
                await asyncio.sleep(0)
            shares = stages.shares_of(prompt)
            if in_ledger.get(name) != shares:
                agreed, when = self._agreed.get(name, ("", 0))
                if agreed != shares or clock.now() - when >= _PATIENCE:
                    due.append(prompt)
            else:
                self._agreed[name] = shares, clock.now()
        for start in range(0, len(due), _STAGES_PER_TRANSACTION):
            batch = due[start : start + _STAGES_PER_TRANSACTION]
            await self._runtime.ledger.write(partial(stages.enter, prompts=batch, now=clock.wall()))
            self._agreed |= {prompt.name: (stages.shares_of(prompt), clock.now()) for prompt in batch}

    async def _report_edits(self) -> None:
        runtime = self._runtime
        for name, version in list(edited_versions(runtime.policy, runtime.rollouts.served)):
            if (edit := (name, version.number, version.digest)) in self._edits_seen:
                continue
            note = partial(versions.note_edit, key=edit[:2], digest=version.digest, now=runtime.clock.wall())
            is_first = await runtime.ledger.write(note)
            self._edits_seen.add(edit)
            fields = {"prompt": name, "version": version.number, "fault": str(edit_fault(name, version))}
            log.error("a served prompt version was edited; its stored content is served", extra={"fields": fields})
            if is_first:
                text = f"{name}@{version.number} was edited after it had served calls. Its stored content is served."
                self._post("prompt.edit_ignored", f"{text} Undo the edit and add a version.", fields)

    async def _announce_rollbacks(self) -> None:
        for rollback in await self._runtime.ledger.write(rollbacks.claim_unannounced):
            log.warning("prompt version rolled back", extra={"fields": rollback.to_json()})
            whom = f" for the tenant {rollback.tenant}" if rollback.tenant else ""
            text = f"{rollback.prompt}@{rollback.version} was rolled back{whom} by {rollback.actor}"
            self._post("prompt.rollback", f"{text}: {rollback.reason}" if rollback.reason else text, rollback.to_json())

    def _post(self, event: str, text: str, fields: dict[str, Any]) -> None:
        if self._alerts:
            self._alerts.post(self._runtime.policy.webhook, event, text, fields)


def _as_copy(undone: list[rollbacks.Rollback], now: float) -> PromptState:
    for_all: dict[str, frozenset[str]] = {}
    by_tenant: dict[str, dict[str, frozenset[str]]] = {}
    for one in undone:
        numbers, key = (by_tenant.setdefault(one.prompt, {}), one.tenant) if one.tenant else (for_all, one.prompt)
        numbers[key] = numbers.get(key, frozenset()) | {one.version}
    return PromptState(now, for_all, [], by_tenant)
