from typing import Any

from gateway.model.errors import CallError
from gateway.rules.stops import Stops, cut_pieces
from gateway.wire.api import Api
from gateway.wire.body import REMOVED, Body
from gateway.wire.documents import Document, as_count, as_name, as_object, as_objects, as_text, dump, is_count
from gateway.wire.errors import anthropic_error
from gateway.wire.measure import measure_output
from gateway.wire.messages.stream import MessagesStream, note_message_ids
from gateway.wire.messages.thinking import LEAST_BUDGET, budget_below
from gateway.wire.messages.usage import read_usage
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing, Request, read_flag, read_integer, read_model, read_stops, require_list
from gateway.wire.runs import text_runs
from gateway.wire.sse import frame


class _AnthropicApi(Api):
    def error_body(self, error: CallError) -> Document:
        return anthropic_error(error)


class Messages(_AnthropicApi):
    name = "messages"
    path = "/messages"
    generates = True
    needs_output_cap = True
    takes_stops = True
    heartbeat = frame(b"ping", b'{"type": "ping"}')

    def read_request(self, body: Body) -> Request:
        fields = body.fields
        model = read_model(fields)
        require_list(fields, "messages")
        return Request(
            body,
            model,
            stream=read_flag(fields, "stream"),
            output_cap=read_integer(fields, "max_tokens", least=0),  # 0 only warms the provider's cache
            stops=read_stops(fields, "stop_sequences"),
        )

    def changes(self, request: Request, outgoing: Outgoing) -> dict[str, Any]:
        changes: dict[str, Any] = {"model": outgoing.model}
        if (cap := outgoing.output_cap) is not None:
            changes["max_tokens"] = cap
            thinking = as_object(request.body.fields.get("thinking"))
            # The budget must stay below the cap, or lowering the cap would turn a sound call into a 400.
            if (budget := as_count(thinking.get("budget_tokens"))) >= cap > LEAST_BUDGET:
                changes["thinking"] = {**thinking, "budget_tokens": budget_below(cap, budget)}
        if outgoing.stops or request.body.fields.get("stop_sequences"):
            changes["stop_sequences"] = outgoing.stops or REMOVED
        return changes

    def relay(self, request: Request, reading: Reading, stops: Stops | None) -> MessagesStream:
        return MessagesStream(reading, stops)

    def error_event(self, error: CallError, events_sent: int) -> bytes:
        return frame(b"error", dump(self.error_body(error)))

    def _meter(self, reply: Document, reading: Reading) -> bool:
        note_message_ids(reply, reading)
        reading.usage = read_usage(as_object(reply.get("usage")))
        reading.finish_reason = as_name(reply.get("stop_reason"))
        if reading.usage is None:
            reading.generated_tokens = measure_output(reply.get("content"))
        else:
            reading.service_tier = reading.usage.service_tier
        return type(reply.get("content")) is list

    def _cut(self, reply: Document, stops: Stops, reading: Reading) -> bool:
        blocks = as_objects(reply["content"])
        for run in text_runs(range(len(blocks)), lambda index: blocks[index].get("type") == "text"):
            if cut := cut_pieces([as_text(blocks[index].get("text")) for index in run], stops):
                position, text, sequence = cut
                last = run[position]
                blocks[last]["text"] = text
                reply.update(content=blocks[: last + 1], stop_reason="stop_sequence", stop_sequence=sequence)
                reading.finish_reason = "stop_sequence"
                return True
        return False


class CountTokens(_AnthropicApi):
    name = "count_tokens"
    path = "/messages/count_tokens"
    billed = False

    def read_request(self, body: Body) -> Request:
        model = read_model(body.fields)
        require_list(body.fields, "messages")
        return Request(body, model)

    def _meter(self, reply: Document, reading: Reading) -> bool:
        return is_count(reply.get("input_tokens"))
