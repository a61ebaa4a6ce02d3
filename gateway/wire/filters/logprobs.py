"""Keeps log probabilities in step with filtered text. They spell the text out, so they could leak what was removed."""

from typing import Any

from gateway.rules.estimate import utf8_size
from gateway.wire.json import Document, as_objects, as_text


class LogprobsBuffer:
    """Holds a stream's log probabilities back until the text of their tokens has been sent."""

    def __init__(self) -> None:
        self._waiting: list[Document] = []
        self._free_bytes = 0

    def release(self, entries: Any, text: str, *, everything: bool = False) -> list[Document]:
        """Take new entries and newly released text, and return the entries whose tokens are now wholly sent."""
        self._waiting += as_objects(entries)
        self._free_bytes += utf8_size(text)
        count = 0
        for entry in self._waiting:
            size = len(entry["bytes"]) if type(entry.get("bytes")) is list else utf8_size(as_text(entry.get("token")))
            if size > self._free_bytes and not everything:
                break
            self._free_bytes -= size
            count += 1
        if everything:
            self._free_bytes = 0
        released, self._waiting = self._waiting[:count], self._waiting[count:]
        return released


def remaining_logprobs(entries: Any, original: str, filtered: str) -> list[Document]:
    """Return the entries that still apply to a filtered text. The list is empty if the text was rewritten."""
    return LogprobsBuffer().release(entries, filtered) if original.startswith(filtered) else []
