"""Copies of the overrides outside the database, for a worker that cannot reach it."""

import asyncio
import logging
from pathlib import Path

import msgspec

from gateway.control.files import write_whole
from gateway.ledger.alarm import Alarm
from gateway.ledger.overrides import Edition
from gateway.state.traffic import Traffic

log = logging.getLogger("gateway.incidents")

FILE_NAME = "overrides.json"
_NOTE = "overrides"
_NOTE_KEPT_FOR = 30 * 86400


class Copies:
    """The data folder's outlives every server. The shared state's reaches a replica that is new, or was stopped."""

    def __init__(self, data_dir: Path, shared: Traffic | None) -> None:
        self._file = data_dir / FILE_NAME
        self._shared = shared
        self._saved_version: int | None = None
        self._alarm = Alarm("overrides cannot be copied to the data folder", "overrides are copied again")

    async def save(self, edition: Edition) -> None:
        text = msgspec.json.encode(edition)
        if edition.version != self._saved_version:
            try:
                await asyncio.to_thread(write_whole, self._file, text)
            except OSError as error:
                self._alarm.fail(error)
            else:
                self._saved_version = edition.version
                self._alarm.clear()
        if self._shared and edition.version:
            await self._shared.remember(_NOTE, text.decode(), _NOTE_KEPT_FOR)

    async def from_disk(self) -> Edition | None:
        try:
            return msgspec.json.decode(await asyncio.to_thread(self._file.read_bytes), type=Edition)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.error("the data folder's copy of the overrides cannot be read", extra={"fields": {"cause": str(error)}})
            return None

    async def from_shared_state(self) -> Edition | None:
        text = await self._shared.recall(_NOTE) if self._shared else None
        return msgspec.json.decode(text, type=Edition) if text else None
