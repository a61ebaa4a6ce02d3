from typing import Any

from gateway.model.errors import CallError, invalid
from gateway.rules.stops import Stops
from gateway.wire.api import Api
from gateway.wire.body import REMOVED, Body
from gateway.wire.documents import Document, as_name, as_objects, dump
from gateway.wire.measure import measure_output
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing, Request, read_flag, read_integer, read_model, read_stops
from gateway.wire.responses.fields import cut_response, finish_reason_of, note_item_ids, usage_of
from gateway.wire.responses.stream import ResponsesStream
from gateway.wire.sse import frame


class Responses(Api):
    name = "responses"
    path = "/responses"
    generates = True

    def read_request(self, body: Body) -> Request:
        fields = body.fields
        model = read_model(fields)
        if read_flag(fields, "background"):
            raise invalid(
                "`background: true` is refused, since the call's usage would never pass the gateway and could not "
                "be metered. For a long call, use `stream: true`.",
                "background",
            )
        return Request(
            body,
            model,
            stream=read_flag(fields, "stream"),
            output_cap=read_integer(fields, "max_output_tokens"),
            stops=read_stops(fields, "stop"),  # no provider has this field; the gateway alone enforces it
        )

    def changes(self, request: Request, outgoing: Outgoing) -> dict[str, Any]:
        changes: dict[str, Any] = {"model": outgoing.model, "stop": REMOVED}
        if outgoing.output_cap is not None:
            changes["max_output_tokens"] = outgoing.output_cap
        return changes

    def relay(self, request: Request, reading: Reading, stops: Stops | None) -> ResponsesStream:
        return ResponsesStream(reading, stops)

    def error_event(self, error: CallError, events_sent: int) -> bytes:
        nested = self.error_body(error)["error"]
        flat = {name: nested.get(name) for name in ("code", "message", "param")}
        # The documented event is flat, but the Python SDK raises only on a nested `error`.
        return frame(b"error", dump({"type": "error", "sequence_number": events_sent, **flat, "error": nested}))

    def _meter(self, reply: Document, reading: Reading) -> bool:
        reading.usage, reading.finish_reason = usage_of(reply), finish_reason_of(reply)
        reading.service_tier = as_name(reply.get("service_tier"))
        if reading.usage is None:
            reading.generated_tokens = measure_output(reply.get("output"))
        for item in as_objects(reply.get("output")):
            note_item_ids(item, reading)
        unfinished = reply.get("status") in ("failed", "cancelled", "queued", "in_progress")
        return type(reply.get("output")) is list and not unfinished

    def _cut(self, reply: Document, stops: Stops, reading: Reading) -> bool:
        cut = cut_response(reply, stops)
        reading.finish_reason = finish_reason_of(reply)
        return cut
