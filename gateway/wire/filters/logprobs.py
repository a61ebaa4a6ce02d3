"""Log probabilities spell out the text, so they must neither run ahead of it nor go past a stop sequence."""

from typing import Any

from gateway.rules.estimate import utf8_size
from gateway.wire.json import Document, as_objects, as_text


class LogprobsBuffer:
    __slots__ = ("_free_bytes", "_waiting")

    def __init__(self) -> None:
        self._waiting: list[Document] = []
        self._free_bytes = 0

    def release(self, entries: Any, text: str, *, everything: bool = False) -> list[Document]:
        """Takes new entries and newly released text, and returns the entries whose tokens are now wholly out."""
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


def logprobs_of(text: str, entries: Any) -> list[Document]:
    """The entries for `text`, which is the start of what they spell."""
    return LogprobsBuffer().release(entries, text)
