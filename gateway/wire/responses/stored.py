"""The other routes of Responses, most of which name something that the provider keeps."""

from gateway.rules.stops import Stops
from gateway.wire.api import Api
from gateway.wire.body import Body
from gateway.wire.documents import Document, as_object, as_objects, dump, is_count
from gateway.wire.reading import Reading, UnusableReply
from gateway.wire.request import Request, read_model
from gateway.wire.responses.fields import cut_response, usage_of


class Compact(Api):
    name = "compact"
    path = "/responses/compact"

    def read_request(self, body: Body) -> Request:
        return Request(body, read_model(body.fields))

    def _meter(self, reply: Document, reading: Reading) -> bool:
        reading.usage = usage_of(reply)
        for item in as_objects(reply.get("output")):
            if item.get("type") == "compaction":  # The other items only repeat the caller's own.
                reading.note_id("item", item.get("id"))
        return type(reply.get("output")) is list


class InputTokens(Api):
    name = "input_tokens"
    path = "/responses/input_tokens"
    billed = False

    def read_request(self, body: Body) -> Request:
        return Request(body, read_model(body.fields))

    def _meter(self, reply: Document, reading: Reading) -> bool:
        return is_count(reply.get("input_tokens"))


class StoredResponse(Api):
    """Retrieving, cancelling or deleting one. The usage and the error in it are an earlier call's."""

    name = "stored_response"
    path = "/responses"
    billed = False

    def read_request(self, body: Body) -> Request:
        return Request(body, read_model(body.fields))

    def read_reply(self, raw: bytes, reading: Reading, stops: Stops | None) -> bytes:
        try:
            reply = as_object(self._parse_reply(raw or b"{}"))
        except ValueError:
            raise UnusableReply("sent a reply that is not JSON") from None
        return dump(reply) if stops and cut_response(reply, stops) else raw

    def _meter(self, reply: Document, reading: Reading) -> bool:
        return True
