"""What the pipeline needs from an API format."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from gateway.model.errors import CallError
from gateway.wire.body import Body
from gateway.wire.errors import openai_error
from gateway.wire.filters.stops import StopSequences
from gateway.wire.json import Document, as_name, dump, parse
from gateway.wire.reply import ReplyInfo, ReportedError, UnusableReply
from gateway.wire.request import AttemptSettings, ParsedRequest
from gateway.wire.sse import encode_event
from gateway.wire.stream import StreamRelay

# Each format's finish reason for an answer that ran into its output cap.
ENDED_AT_CAP = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")


class Endpoint(ABC):
    name: ClassVar[str]
    path: ClassVar[str]  # after /v1
    billed: ClassVar[bool] = True
    generates: ClassVar[bool] = False  # whether it has an output cap, stop sequences and streams
    needs_output_cap: ClassVar[bool] = False
    takes_stops: ClassVar[bool] = False
    heartbeat: ClassVar[bytes] = b": keep-alive\n\n"
    stream_type = "text/event-stream; charset=utf-8"

    @abstractmethod
    def read_request(self, body: Body) -> ParsedRequest:
        """Raises CallError."""

    def changes(self, request: ParsedRequest, outgoing: AttemptSettings) -> dict[str, Any]:
        """The top-level fields that make the caller's body into one attempt's."""
        return {"model": outgoing.model}

    def read_reply(self, raw: bytes, reply_info: ReplyInfo, stops: StopSequences | None) -> bytes:
        """Meters an unstreamed reply and returns it for the caller. Raises ReportedError or UnusableReply."""
        reply = self.metered(raw, reply_info)
        reply_info.cut = bool(stops and self._cut(reply, stops, reply_info))
        return dump(reply) if reply_info.cut else raw

    def metered(self, raw: bytes, reply_info: ReplyInfo) -> Document:
        try:
            reply = self._parse_reply(raw)
        except ValueError:
            raise UnusableReply("sent a reply that is not JSON") from None
        if type(reply) is not dict:
            raise UnusableReply("sent a reply that is not a JSON object")
        reply_info.id, reply_info.model = as_name(reply.get("id")), as_name(reply.get("model"))
        has_answer = self._meter(reply, reply_info)
        reply_info.usage_is_final = reply_info.usage is not None
        if reply.get("error") or reply.get("object") == "error":
            raise ReportedError(reply)
        if not has_answer:
            raise UnusableReply("sent a reply with no answer in it")
        return reply

    def estimated_count(self, tokens: int) -> bytes:
        """The reply of a route that counts tokens, where no target does."""
        return dump({"input_tokens": tokens})

    def relay(self, request: ParsedRequest, reply_info: ReplyInfo, stops: StopSequences | None) -> StreamRelay:
        raise TypeError(f"{self.name} has no streams")

    def error_body(self, error: CallError) -> Document:
        return openai_error(error)

    def error_event(self, error: CallError, events_sent: int) -> bytes:
        return encode_event(b"", dump(self.error_body(error)))

    def _parse_reply(self, raw: bytes) -> Any:
        return parse(raw)

    @abstractmethod
    def _meter(self, reply: Document, reply_info: ReplyInfo) -> bool:
        """Fills in the reading, and says whether the reply holds an answer."""

    def _cut(self, reply: Document, stops: StopSequences, reply_info: ReplyInfo) -> bool:
        """Ends the answer at its first stop sequence, in place, and says whether there was one."""
        return False
