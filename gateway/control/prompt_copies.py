"""Copies of what the ledger says about prompts, for a worker that cannot reach it."""

import asyncio
import logging
from pathlib import Path

import msgspec

from gateway.control.files import write_whole
from gateway.ledger.alarm import Alarm
from gateway.model.version import Served, VersionKey
from gateway.state.traffic import Traffic

log = logging.getLogger("gateway.prompts")

FILE_NAME = "prompts.json"
_NOTE = "rollbacks"
_NOTE_KEPT_FOR = 30 * 86400
_NOTE_EVERY = 10.0  # even if nothing has changed, since Redis may have come back empty


class Copy(msgspec.Struct):
    at: float  # when the ledger was asked
    rolled_back: dict[str, frozenset[str]]
    served: list[tuple[VersionKey, Served]] = []


class PromptCopies:
    """The data folder's has everything. The shared state's has the rollbacks, and reaches a replica that is new."""

    def __init__(self, data_dir: Path, shared: Traffic | None) -> None:
        self._file, self._shared = data_dir / FILE_NAME, shared
        self._written: object = None
        self._noted = Copy(0, {})
        self._alarm = Alarm("prompts' state cannot be copied to the data folder", "prompts' state is copied again")

    async def save(self, copy: Copy) -> None:
        if self._shared and (copy.rolled_back != self._noted.rolled_back or copy.at > self._noted.at + _NOTE_EVERY):
            self._noted = Copy(copy.at, copy.rolled_back)
            await self._shared.remember(_NOTE, msgspec.json.encode(self._noted).decode(), _NOTE_KEPT_FOR)
        if (content := (copy.rolled_back, copy.served)) == self._written:
            return
        try:
            await asyncio.to_thread(_write, self._file, copy)
        except OSError as error:
            self._alarm.fail(error)
        else:
            self._written = content
            self._alarm.clear()

    async def from_disk(self) -> Copy | None:
        try:
            return msgspec.json.decode(await asyncio.to_thread(self._file.read_bytes), type=Copy)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.error("the copy of prompts' state cannot be read", extra={"fields": {"cause": str(error)}})
            return None

    async def from_shared_state(self) -> Copy | None:
        text = await self._shared.recall(_NOTE) if self._shared else None
        return msgspec.json.decode(text, type=Copy) if text else None


def _write(path: Path, copy: Copy) -> None:
    if not (copy.rolled_back or copy.served):
        path.unlink(missing_ok=True)
        return
    write_whole(path, msgspec.json.encode(copy))
