"""OpenAI's embeddings."""

from typing import Any

import msgspec

from gateway.model.errors import invalid
from gateway.model.usage import Usage
from gateway.wire.api import Api
from gateway.wire.body import Body
from gateway.wire.documents import Document, as_count, as_object, is_count, parse
from gateway.wire.reading import Reading
from gateway.wire.request import Request, read_model


class _Envelope(msgspec.Struct):
    """Leaves the vectors unparsed: a large batch holds millions of numbers."""

    data: list[msgspec.Raw] | None = None
    model: Any = None
    usage: Any = None
    error: Any = None


_decode = msgspec.json.Decoder(_Envelope).decode


class Embeddings(Api):
    name = "embeddings"
    path = "/embeddings"

    def read_request(self, body: Body) -> Request:
        model = read_model(body.fields)
        if type(body.fields.get("input")) not in (str, list):
            raise invalid("`input` must be a string, or a list of strings or of token ids.", "input")
        return Request(body, model)

    def _parse_reply(self, raw: bytes) -> Any:
        try:
            envelope = _decode(raw)
        except (ValueError, RecursionError):
            return parse(raw)
        return msgspec.structs.asdict(envelope) if envelope.data and not envelope.error else parse(raw)

    def _meter(self, reply: Document, reading: Reading) -> bool:
        usage = as_object(reply.get("usage"))
        tokens = usage.get("prompt_tokens") or usage.get("total_tokens", usage.get("prompt_tokens"))
        if is_count(tokens):
            reading.usage = Usage(input_tokens=as_count(tokens))
        return type(reply.get("data")) is list and bool(reply["data"])
