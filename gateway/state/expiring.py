from collections import OrderedDict
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Expiring(Generic[Value]):
    """A table whose entries expire. When it is full, the one written longest ago goes."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: OrderedDict[str, tuple[Value, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str, now: float) -> Value | None:
        entry = self._entries.get(key)
        return entry[0] if entry and entry[1] > now else None

    def put(self, key: str, value: Value, until: float, now: float) -> None:
        entries = self._entries
        is_new = key not in entries
        entries[key] = (value, until)
        if not is_new:
            entries.move_to_end(key)
            return
        # Two out for each one in shrinks the table without a long sweep.
        for _ in range(2):
            if entries and (len(entries) > self._most or next(iter(entries.values()))[1] <= now):
                entries.popitem(last=False)

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)
