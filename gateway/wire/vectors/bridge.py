import struct
from base64 import b64encode
from collections.abc import Sequence
from math import ceil, isfinite
from typing import Any

from gateway.model.usage import Usage
from gateway.rules.stops import Stops
from gateway.wire.documents import as_count, as_object, dump, is_count, parse
from gateway.wire.reading import Reading, ReportedError, UnusableReply
from gateway.wire.request import Outgoing, Request
from gateway.wire.translate import given
from gateway.wire.translate.base import Bridge, ChargedUsage
from gateway.wire.translate.crossing import Crossing, Unsupported
from gateway.wire.vectors.embedders import TASKS, Batch, Embedder

_CARRIED = ("model", "input", "encoding_format", "dimensions", "input_type", "gateway")


class TranslatedEmbeddings(Bridge):
    def __init__(self, request: Request, embedder: Embedder, crossing: Crossing, most_requests: int) -> None:
        fields = request.body.fields
        given.check_fields(fields, crossing, _CARRIED, ("user",))
        texts = [fields["input"]] if type(fields["input"]) is str else fields["input"]
        if not texts or any(type(text) is not str or not text for text in texts):
            raise Unsupported(
                "input",
                "must be text, none of it empty: token ids mean nothing to this target. In LangChain, set "
                "check_embedding_ctx_length=False.",
            )
        if len(texts) > (most := embedder.most_inputs * most_requests):
            raise Unsupported("input", f"has {len(texts)} texts, and the target takes {most} in a call. Send fewer.")
        dimensions, input_type = fields.get("dimensions"), given.text(fields.get("input_type"), "input_type") or None
        if dimensions is not None and not (type(dimensions) is int and dimensions > 0):
            raise Unsupported("dimensions", "must be a whole number above 0.")
        if dimensions and not embedder.takes_dimensions:
            raise Unsupported("dimensions", "cannot be set for the target's model. Remove it.")
        if input_type and input_type not in TASKS:
            raise Unsupported("input_type", f"must be one of {', '.join(TASKS)}.")
        if input_type and not embedder.takes_input_type:
            crossing.drop("input_type")
        if fields.get("encoding_format") not in (None, "float", "base64"):
            raise Unsupported("encoding_format", "must be float or base64.")
        self.path = embedder.path
        self._request, self._embedder, self._crossing, self._dimensions = request, embedder, crossing, dimensions
        self._batches = [
            Batch(crossing.model, texts[start : start + embedder.most_inputs], dimensions, input_type)
            for start in range(0, len(texts), embedder.most_inputs)
        ]

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self._crossing.dropped)

    def body(self, outgoing: Outgoing) -> bytes:
        (body,) = self.bodies(outgoing)
        return body

    def bodies(self, outgoing: Outgoing) -> list[bytes]:
        return [dump(self._embedder.write(batch)) for batch in self._batches]

    def read_reply(self, raw: bytes, reading: Reading, stops: Stops | None, charged: ChargedUsage) -> bytes:
        return self.read_replies([raw], reading, stops, charged)

    def read_replies(
        self, raws: Sequence[bytes], reading: Reading, stops: Stops | None, charged: ChargedUsage
    ) -> bytes:
        replies = [self._read(raw) for raw in raws]
        if all(is_count(tokens) for _, tokens in replies):
            reading.usage = Usage(input_tokens=sum(as_count(tokens) for _, tokens in replies))
            reading.usage_is_final = True
        if [len(vectors) for vectors, _ in replies] != [len(batch.texts) for batch in self._batches]:
            raise UnusableReply("did not send one vector for each text")
        encoded = (self._encoded(vector) for vectors, _ in replies for vector in vectors)
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(encoded)]
        tokens = charged(reading).input_tokens
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return dump({"object": "list", "data": data, "model": self._crossing.model, "usage": usage})

    def tokens_in(self, raw: bytes) -> int | None:
        """What the reply to one of `bodies` reports. Raises ReportedError or UnusableReply."""
        _, tokens = self._read(raw)
        return as_count(tokens) if is_count(tokens) else None

    def shares(self, tokens: int) -> list[int]:
        """Divides an estimate for the whole input between `bodies`."""
        sizes = [sum(map(len, batch.texts)) for batch in self._batches]
        whole = sum(sizes)
        return [ceil(tokens * size / whole) for size in sizes]

    def _read(self, raw: bytes) -> tuple[list[Any], Any]:
        try:
            reply = as_object(parse(raw, exact=False))
        except ValueError:
            raise UnusableReply("sent a reply that is not JSON") from None
        if reply.get("error"):
            raise ReportedError(reply)
        return self._embedder.read(reply)

    def _encoded(self, vector: Any) -> Any:
        if type(vector) is not list or not vector or len(vector) != (self._dimensions or len(vector)):
            raise UnusableReply("sent a vector of the wrong length")
        try:
            packed = struct.pack(f"<{len(vector)}f", *vector)
        except (struct.error, OverflowError):
            packed = b""
        if not packed or not isfinite(sum(vector)) or bool in map(type, vector):
            raise UnusableReply("sent a vector that is not all numbers")
        return b64encode(packed).decode() if self._request.body.fields.get("encoding_format") == "base64" else vector
