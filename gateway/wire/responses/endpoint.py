"""The other routes of Responses, most of which name something that the provider keeps."""

from typing import Any

from gateway.model.errors import CallError, invalid
from gateway.wire.body import REMOVED, Body
from gateway.wire.endpoint import Endpoint
from gateway.wire.filters.stops import StopSequences
from gateway.wire.json import Document, as_name, as_object, as_objects, dump, is_count
from gateway.wire.reply import ReplyInfo, UnusableReply
from gateway.wire.request import AttemptSettings, ParsedRequest, read_flag, read_integer, read_model, read_stops
from gateway.wire.responses.reply import cut_response, finish_reason_of, note_item_ids, usage_of
from gateway.wire.responses.stream import ResponsesStream
from gateway.wire.scan.input_size import measure_output
from gateway.wire.sse import encode_event


class ResponsesEndpoint(Endpoint):
    name = "responses"
    path = "/responses"
    generates = True

    def read_request(self, body: Body) -> ParsedRequest:
        fields = body.fields
        model = read_model(fields)
        if read_flag(fields, "background"):
            raise invalid(
                "`background: true` is refused, since the call's usage would never pass the gateway and could not "
                "be metered. For a long call, use `stream: true`.",
                "background",
            )
        return ParsedRequest(
            body,
            model,
            stream=read_flag(fields, "stream"),
            output_cap=read_integer(fields, "max_output_tokens"),
            stops=read_stops(fields, "stop"),  # no provider has this field; the gateway alone enforces it
        )

    def changes(self, request: ParsedRequest, outgoing: AttemptSettings) -> dict[str, Any]:
        changes: dict[str, Any] = {"model": outgoing.model, "stop": REMOVED}
        if outgoing.output_cap is not None:
            changes["max_output_tokens"] = outgoing.output_cap
        return changes

    def relay(self, request: ParsedRequest, reply_info: ReplyInfo, stops: StopSequences | None) -> ResponsesStream:
        return ResponsesStream(reply_info, stops)

    def error_event(self, error: CallError, events_sent: int) -> bytes:
        nested = self.error_body(error)["error"]
        flat = {name: nested.get(name) for name in ("code", "message", "param")}
        # The documented event is flat, but the Python SDK raises only on a nested `error`.
        return encode_event(b"error", dump({"type": "error", "sequence_number": events_sent, **flat, "error": nested}))

    def _meter(self, reply: Document, reply_info: ReplyInfo) -> bool:
        reply_info.usage, reply_info.finish_reason = usage_of(reply), finish_reason_of(reply)
        reply_info.service_tier = as_name(reply.get("service_tier"))
        if reply_info.usage is None:
            reply_info.generated_tokens = measure_output(reply.get("output"))
        for item in as_objects(reply.get("output")):
            note_item_ids(item, reply_info)
        unfinished = reply.get("status") in ("failed", "cancelled", "queued", "in_progress")
        return type(reply.get("output")) is list and not unfinished

    def _cut(self, reply: Document, stops: StopSequences, reply_info: ReplyInfo) -> bool:
        cut = cut_response(reply, stops)
        reply_info.finish_reason = finish_reason_of(reply)
        return cut


class CompactEndpoint(Endpoint):
    name = "compact"
    path = "/responses/compact"

    def read_request(self, body: Body) -> ParsedRequest:
        return ParsedRequest(body, read_model(body.fields))

    def _meter(self, reply: Document, reply_info: ReplyInfo) -> bool:
        reply_info.usage = usage_of(reply)
        for item in as_objects(reply.get("output")):
            if item.get("type") == "compaction":  # The other items only repeat the caller's own.
                reply_info.note_id("item", item.get("id"))
        return type(reply.get("output")) is list


class InputTokensEndpoint(Endpoint):
    name = "input_tokens"
    path = "/responses/input_tokens"
    billed = False

    def read_request(self, body: Body) -> ParsedRequest:
        return ParsedRequest(body, read_model(body.fields))

    def _meter(self, reply: Document, reply_info: ReplyInfo) -> bool:
        return is_count(reply.get("input_tokens"))


class StoredResponseEndpoint(Endpoint):
    """Retrieving, cancelling or deleting one. The usage and the error in it are an earlier call's."""

    name = "stored_response"
    path = "/responses"
    billed = False

    def read_request(self, body: Body) -> ParsedRequest:
        return ParsedRequest(body, read_model(body.fields))

    def read_reply(self, raw: bytes, reply_info: ReplyInfo, stops: StopSequences | None) -> bytes:
        try:
            reply = as_object(self._parse_reply(raw or b"{}"))
        except ValueError:
            raise UnusableReply("sent a reply that is not JSON") from None
        return dump(reply) if stops and cut_response(reply, stops) else raw

    def _meter(self, reply: Document, reply_info: ReplyInfo) -> bool:
        return True
