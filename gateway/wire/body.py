"""A caller's JSON body: parsed to be read, and passed on as the bytes that came, a few top-level fields aside."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from gateway.wire.documents import Document, decode_exact, encode_exact
from gateway.wire.request_json import parse_object, split_list
from gateway.wire.translate.seals import MARK

REMOVED: Final = object()

_MARK = MARK.encode()


class Inserted(msgspec.Struct, gc=False):
    """Items to add to one of the body's lists: `first` before all its own, and `inside` before the one at `at`."""

    first: list[Document]
    inside: Sequence[Document] = ()
    at: int = 0

    def into(self, items: list[Any]) -> list[Any]:
        return [*self.first, *items[: self.at], *self.inside, *items[self.at :]]


class Body:
    __slots__ = ("_parts", "fields", "may_hold_seals", "raw", "size")

    def __init__(self, raw: bytes) -> None:
        self.raw = raw = raw.removeprefix(b"\xef\xbb\xbf")  # as the caller sent it, whatever is changed later
        self.size = len(raw)
        self.fields, self._parts, rewritten = parse_object(raw)
        # JSON can spell any letter as an escape, which writing it out again undoes.
        self.may_hold_seals = _MARK in rewritten if rewritten else _MARK in raw or b"\\u00" in raw

    def patched(self, changes: Mapping[str, Any]) -> bytes:
        """Every other field keeps its place and its bytes, so that long numbers and key order survive."""
        parts = self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                parts.pop(name, None)
            else:
                parts[name] = value
        return encode_exact(parts)

    def changed(self, changes: Mapping[str, Any]) -> "Body":
        """As `Body(self.patched(changes))`, without parsing again what stays. A value may be `Inserted`."""
        body = object.__new__(Body)
        body.raw, body.size, body.may_hold_seals = self.raw, self.size, self.may_hold_seals
        body.fields, body._parts = fields, parts = self.fields.copy(), self._parts.copy()
        for name, value in changes.items():
            if value is REMOVED:
                fields.pop(name, None)
                parts.pop(name, None)
            elif type(value) is Inserted:
                written = msgspec.Raw(encode_exact(parts[name])) if type(parts[name]) is list else parts[name]
                # Unless something goes between them, the items need not be told apart.
                own = split_list(written) if value.at or not fields[name] else [msgspec.Raw(memoryview(written)[1:-1])]
                fields[name], parts[name] = value.into(fields[name]), value.into(own)
                body.size += len(encode_exact((value.first, value.inside)))
            else:
                raw = encode_exact(value)
                fields[name], parts[name] = decode_exact(raw), msgspec.Raw(raw)
                body.size += len(raw)
        return body
