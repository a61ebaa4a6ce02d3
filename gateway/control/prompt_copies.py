from collections.abc import Mapping
from pathlib import Path

import msgspec

from gateway.control.copies import Copies
from gateway.model.version import Served, VersionKey
from gateway.state.traffic import Traffic

FILE_NAME = "prompts.json"
_NOTE_EVERY = 10.0  # even if nothing has changed, since Redis may have come back empty


class Copy(msgspec.Struct):
    at: float  # when the ledger was asked
    rolled_back: dict[str, frozenset[str]]
    served: list[tuple[VersionKey, Served]] = []


class PromptCopies(Copies[Copy]):
    """The data folder's has everything, and the shared state's only the rollbacks."""

    def __init__(self, data_dir: Path, shared: Traffic | None) -> None:
        super().__init__(Copy, "prompts' state", data_dir / FILE_NAME, "rollbacks", shared)
        self._written: object = None
        self._noted = Copy(0, {})

    async def save(
        self, at: float, rolled_back: dict[str, frozenset[str]], served: Mapping[VersionKey, Served], replaced: int
    ) -> None:
        """`served` loses no entry, so its size and how many were `replaced` show a change without a look at each."""
        if rolled_back != self._noted.rolled_back or at > self._noted.at + _NOTE_EVERY:
            self._noted = Copy(at, rolled_back)
            await self._to_shared_state(self._noted)
        if (state := (rolled_back, len(served), replaced)) != self._written:
            copy = Copy(at, rolled_back, list(served.items())) if rolled_back or served else None
            if await self._to_disk(copy):
                self._written = state
