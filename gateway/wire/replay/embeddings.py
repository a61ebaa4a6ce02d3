"""Takes a batch of embeddings apart, and puts one together. The numbers stay as the provider wrote them."""

from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.wire.json import Fields
from gateway.wire.replay.base import encode
from gateway.wire.reply import UnusableReply

MAX_INPUTS = 4096

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode
_embedding = msgspec.json.Decoder(list[float] | str).decode
_index = msgspec.json.Decoder(int).decode


@dataclass(slots=True)
class SplitEmbeddings:
    envelope: bytes  # the reply, without its vectors and its usage
    items: list[bytes]  # in the order of the inputs, each without its index
    dimensions: int
    came_in_order: bool


def inputs_of(fields: Fields) -> list[Any] | None:
    """None unless each is a text or a list of token ids, whose vector does not depend on the others."""
    given = fields["input"]
    if type(given) is str or _is_tokens(given):
        given = [given]
    if fields.get("late_chunking") or not 0 < len(given) <= MAX_INPUTS:
        return None
    return given if all(type(one) is str or _is_tokens(one) for one in given) else None


def split_embeddings(raw: bytes, count: int, asked_dimensions: Any) -> SplitEmbeddings:
    """Raises UnusableReply."""
    try:
        fields = _fields(raw)
        items = _items(fields.pop("data"))
        # Some servers leave out an index of 0, or every index.
        indexes = [_index(item.pop("index")) if "index" in item else place for place, item in enumerate(items)]
        sizes = {_dimensions(_embedding(item["embedding"])) for item in items}
    except (ValueError, KeyError, RecursionError):
        raise UnusableReply("sent embeddings that are not vectors") from None
    if len(items) != count:
        raise UnusableReply(f"sent {len(items)} embeddings for {count} inputs")
    if sorted(indexes) != list(range(count)):
        raise UnusableReply("sent embeddings whose indexes do not match the inputs")
    if len(sizes) > 1 or 0 in sizes:
        raise UnusableReply("sent embeddings that are empty or differ in length")
    if type(asked_dimensions) is int and sizes != {asked_dimensions}:
        raise UnusableReply(f"sent embeddings of {sizes.pop()} dimensions where {asked_dimensions} were asked for")
    fields.pop("usage", None)
    by_index = dict(zip(indexes, items, strict=True))
    ordered = [encode(by_index[index]) for index in range(count)]
    return SplitEmbeddings(encode(fields), ordered, sizes.pop(), indexes == sorted(indexes))


def join_embeddings(envelope: bytes, items: list[bytes], tokens: int) -> bytes:
    data = [msgspec.Raw(b'{"index":%d,%b' % (index, item[1:])) for index, item in enumerate(items)]
    return encode({**_fields(envelope), "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}})


def _is_tokens(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) == {int}


def _dimensions(embedding: list[float] | str) -> int:
    """A text is base64, of four bytes a number."""
    return len(embedding.rstrip("=")) * 3 // 16 if isinstance(embedding, str) else len(embedding)
