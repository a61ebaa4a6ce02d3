"""A caller's JSON body: parsed to be read, and passed on as the bytes that came, a few top-level fields aside."""

from collections.abc import Mapping
from typing import Any, Final

import msgspec
import orjson

from gateway.wire.request_json import parse_object, split_list

REMOVED: Final = object()

_join = msgspec.json.Encoder().encode


class Kept(msgspec.Struct, gc=False):
    """An item of one of the body's lists, which needs no parsing or writing to be put in another."""

    raw: Any
    value: Any


class Body:
    __slots__ = ("_parts", "fields", "raw", "size")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw = raw.removeprefix(b"\xef\xbb\xbf")  # as the caller sent it, whatever is changed later
        self.size = len(raw)
        self.fields, self._parts = parse_object(raw)

    def patched(self, changes: Mapping[str, Any]) -> bytes:
        """Every other field keeps its place and its bytes, so that long numbers and key order survive."""
        parts = self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                parts.pop(name, None)
            else:
                parts[name] = value
        return _join(parts)

    def items(self, name: str) -> list[Kept]:
        part = self._parts[name]
        return list(map(Kept, part if type(part) is list else split_list(part), self.fields[name]))

    def changed(self, changes: Mapping[str, Any]) -> "Body":
        """As `Body(self.patched(changes))`, without parsing again what stays. A list may hold `items`."""
        body = object.__new__(Body)
        body.raw, body.size, body.fields, body._parts = self.raw, self.size, self.fields.copy(), self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                body.fields.pop(name, None)
                body._parts.pop(name, None)
            elif type(value) is list:
                items = [item if type(item) is Kept else body._added(item) for item in value]
                body.fields[name], body._parts[name] = [item.value for item in items], [item.raw for item in items]
            else:
                added = body._added(value)
                body.fields[name], body._parts[name] = added.value, added.raw
        return body

    def _added(self, value: Any) -> Kept:
        raw = _join(value)
        self.size += len(raw)
        return Kept(msgspec.Raw(raw), orjson.loads(raw))
