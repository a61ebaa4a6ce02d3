from pathlib import Path

import msgspec

from gateway.control.copies import Copies
from gateway.model.version import Served, VersionKey
from gateway.pipeline.rollouts import Rollouts
from gateway.state.traffic import Traffic

FILE_NAME = "prompts.json"
_NOTE_EVERY = 10.0  # even if nothing has changed, since Redis may have come back empty


class Copy(msgspec.Struct):
    at: float  # when the ledger was asked
    rolled_back: dict[str, frozenset[str]]
    served: list[tuple[VersionKey, Served]] = []
    by_tenant: dict[str, dict[str, frozenset[str]]] | None = None  # None: the copy is 0.1.0's, and does not say


class PromptCopies(Copies[Copy]):
    """The data folder's has everything, and the shared state's only the rollbacks."""

    def __init__(self, data_dir: Path, shared: Traffic | None) -> None:
        super().__init__(Copy, "prompts' state", data_dir / FILE_NAME, "rollbacks", shared)
        self._written: object = None
        self._noted = Copy(0, {})

    async def save(self, at: float, rollouts: Rollouts, replaced: int) -> None:
        """`served` loses no entry, so its size and how many were `replaced` show a change without a look at each."""
        for_all, by_tenant, served = rollouts.rolled_back, rollouts.rolled_back_by_tenant, rollouts.served
        noted = self._noted
        if (for_all, by_tenant) != (noted.rolled_back, noted.by_tenant) or at > noted.at + _NOTE_EVERY:
            self._noted = Copy(at, for_all, [], by_tenant)
            await self._to_shared_state(self._noted)
        if (state := (for_all, by_tenant, len(served), replaced)) != self._written:
            copy = Copy(at, for_all, list(served.items()), by_tenant) if for_all or by_tenant or served else None
            if await self._to_disk(copy):
                self._written = state
