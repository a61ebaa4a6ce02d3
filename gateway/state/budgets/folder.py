"""What budgets keep in the data folder: a name for its ledger, and an empty file for each alert. All of it blocks."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

_KEEP_AFTER_END = 86_400


class Folder:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "budgets"
        self.workers = self._path / "workers"  # for saved.py

    def open(self) -> tuple[str, bool]:
        """The ledger's name, and whether the folder had one already."""
        self._path.mkdir(mode=0o750, parents=True, exist_ok=True)
        named = self._path / "ledger-name"
        if not (was_named := named.exists()):
            draft = self._path / f"draft-{secrets.token_hex(8)}"
            draft.write_text(secrets.token_hex(6))
            # Workers start together, and a link appears whole or not at all.
            with suppress(FileExistsError):
                os.link(draft, named)
            draft.unlink()
        return named.read_bytes()[:12].hex(), was_named

    def mark(self, alert_id: str, period_end: int, now: float) -> bool:
        """Whether the alert is new. If the disk cannot say, it is."""
        period = self._path / str(period_end)
        try:
            if not period.exists():
                period.mkdir(exist_ok=True)
                self._remove_before(now - _KEEP_AFTER_END)
            (period / alert_id).touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True

    def _remove_before(self, moment: float) -> None:
        for entry in self._path.iterdir():
            if entry.name.isdecimal() and int(entry.name) < moment:
                shutil.rmtree(entry, ignore_errors=True)
