from pathlib import Path

from gateway.control.copies import Copies
from gateway.ledger.overrides import Edition
from gateway.state.traffic import Traffic

FILE_NAME = "overrides.json"


class OverrideCopies(Copies[Edition]):
    def __init__(self, data_dir: Path, shared: Traffic | None) -> None:
        super().__init__(Edition, "overrides", data_dir / FILE_NAME, "overrides", shared)
        self._saved_version: int | None = None

    async def save(self, edition: Edition) -> None:
        if edition.version != self._saved_version and await self._to_disk(edition):
            self._saved_version = edition.version
        # An empty edition too: it tells a new replica that nothing is disabled.
        await self._to_shared_state(edition)
