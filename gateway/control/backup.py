"""Copies of something in the ledger's database, for a worker that cannot reach it."""

import asyncio
import logging
import os
import tempfile
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from gateway.ledger.errors import FaultLog
from gateway.state.controller import AdmissionController

log = logging.getLogger("gateway.control")

T = TypeVar("T")

_NOTE_KEPT_FOR = 30 * 86400


class Backup(Generic[T]):
    """The data folder's outlives every server. The shared state's reaches a replica that is new, or was stopped."""

    def __init__(self, kind: type[T], what: str, file: Path, note: str, shared: AdmissionController | None) -> None:
        self._kind, self._what, self._file, self._note, self._shared = kind, what, file, note, shared
        self._fault = FaultLog(f"{what} cannot be copied to the data folder", f"{what} can be copied again")

    async def from_disk(self) -> T | None:
        try:
            return msgspec.json.decode(await asyncio.to_thread(self._file.read_bytes), type=self._kind)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.error(f"the copy of {self._what} cannot be read", extra={"fields": {"cause": str(error)}})
            return None

    async def from_shared_state(self) -> T | None:
        text = await self._shared.recall(self._note) if self._shared else None
        return msgspec.json.decode(text, type=self._kind) if text else None

    async def _to_disk(self, value: T | None) -> bool:
        """None removes the copy. False if the disk refused."""
        try:
            await asyncio.to_thread(_replace, self._file, value)
        except OSError as error:
            self._fault.report(error)
            return False
        self._fault.resolve()
        return True

    async def _to_shared_state(self, value: T) -> None:
        if self._shared:
            await self._shared.remember(self._note, msgspec.json.encode(value).decode(), _NOTE_KEPT_FOR)


def _replace(path: Path, value: object) -> None:
    """A reader, or the next start after a crash, finds either the old content or the new."""
    if value is None:
        path.unlink(missing_ok=True)
        return
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.encode(value))
            file.flush()
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
