from gateway.model.usage import Usage
from gateway.rules.estimate import text_tokens
from gateway.wire.filters.event_buffer import BufferedEvent, EventBuffer
from gateway.wire.filters.logprobs import LogprobsBuffer
from gateway.wire.filters.stops import StopSequences
from gateway.wire.json import Document, as_name, as_object, as_objects, as_text, dump
from gateway.wire.reply import ReplyInfo, ReportedError
from gateway.wire.responses.reply import (
    billed_tool,
    cut_response,
    finish_reason_of,
    is_text,
    note_annotation_ids,
    note_item_ids,
    shorten,
    usage_of,
)
from gateway.wire.responses.transcript import Transcript
from gateway.wire.sse import StreamEvent, encode_event
from gateway.wire.stream import StreamRelay

_TEXT = "response.output_text.delta"
_LAST = ("response.completed", "response.incomplete")
_FAILED = ("response.failed", "response.cancelled")
_KEEP_ALIVES = ("keepalive", "ping")
_OPENING = ("response.created", "response.in_progress", "response.queued", "response.content_part.added", *_KEEP_ALIVES)


class ResponsesStream(StreamRelay):
    def __init__(self, reply_info: ReplyInfo, stops: StopSequences | None) -> None:
        super().__init__(reply_info)
        self._stops = stops
        self._gate = EventBuffer(stops) if stops else None
        self._transcript = Transcript()
        self._logprobs = LogprobsBuffer()
        self._next_number: int | None = None

    def _meter(self, event: StreamEvent, document: Document) -> None:
        reply_info, kind = self.reply_info, as_text(document.get("type"))
        if kind.endswith(".delta"):
            if "audio" not in kind:
                reply_info.generated_tokens += text_tokens(as_text(document.get("delta")))
            self.has_content = self.has_content or bool(document.get("delta"))
            return
        if response := as_object(document.get("response")):
            reply_info.id = as_name(response.get("id")) or reply_info.id
            reply_info.model = as_name(response.get("model")) or reply_info.model
            reply_info.service_tier = as_name(response.get("service_tier")) or reply_info.service_tier
            if kind in _LAST or kind in _FAILED:
                reply_info.usage = (usage := usage_of(response)) or reply_info.usage
                reply_info.usage_is_final = usage is not None
                reply_info.finish_reason = reply_info.finish_reason or finish_reason_of(response)
        item = as_object(document.get("item"))
        for made in [item] if item else as_objects(response.get("output")):
            note_item_ids(made, reply_info)
        note_annotation_ids(as_object(document.get("annotation")), reply_info)
        if kind in _FAILED or response.get("status") == "failed":
            raise ReportedError({"error": response.get("error") or {"message": f"The stream ended with {kind}"}})
        if kind == "error" or event.name == b"error" or document.get("error"):
            raise ReportedError(document)
        if kind == "response.output_item.done" and (tool := billed_tool(item)):
            # Counted as they come, so that a stream that is cut later still pays for them.
            reply_info.usage = reply_info.usage or Usage(service_tier=reply_info.service_tier)
            reply_info.usage.web_searches += tool == "web_search"
            reply_info.usage.file_searches += tool == "file_search"
        opens_text = kind == "response.output_item.added" and item.get("type") in ("message", "reasoning")
        self.has_content |= kind not in _OPENING and not opens_text
        self.ended = kind in _LAST

    def _pass_on(self, event: StreamEvent, document: Document) -> None:
        if self._gate is None:
            self._out.append(encode_event(*event))
            return
        kind = document.get("type")
        if kind in _KEEP_ALIVES:
            self._send(event, document, changed=False)
            return
        starts_other = kind == "response.output_item.added" and as_object(document.get("item")).get("type") != "message"
        passage = BufferedEvent(event, document, as_text(document.get("delta")) if kind == _TEXT else "")
        for released in self._gate.push(passage, ends_text=starts_other or self.ended):
            self._release(released)
        if self._gate.matched is not None:
            self.stopped = self.reply_info.cut = True
            self.reply_info.finish_reason = "completed"

    def _release(self, passage: BufferedEvent) -> None:
        document = passage.document
        if passage.shortened:
            # The parts of a split event share its document, and its log probabilities are queued only once.
            entries = document.get("logprobs")
            document = {**document, "delta": passage.text}
            if entries is not None:
                document["logprobs"] = self._logprobs.release(entries, passage.text)
                passage.document["logprobs"] = []
        changed = passage.shortened or (not passage.text and self._cut_repeated_text(document))
        self._transcript.note(document, passage.text, len(passage.event.data))
        self._send(passage.event, document, changed=changed)

    def _cut_repeated_text(self, document: Document) -> bool:
        """For servers whose closing events hold text that was in no delta."""
        assert self._stops
        kind = document.get("type")
        if kind in _LAST and cut_response(as_object(document.get("response")), self._stops):
            document["type"] = "response.completed"
            return True
        if kind == "response.output_item.done":
            return cut_response({"output": [document.get("item")]}, self._stops)
        part = as_object(document.get("part"))
        holder = document if kind == "response.output_text.done" else part if is_text(part) else {}
        if match := self._stops.find(text := as_text(holder.get("text"))):
            shorten(holder, text[: match[0]])
        return match is not None

    def _send(self, event: StreamEvent, document: Document, *, changed: bool) -> None:
        """Numbers stay consecutive although events are split and dropped."""
        number = document.get("sequence_number")
        if type(number) is int:
            due = number if self._next_number is None else self._next_number
            self._next_number = due + 1
            if number != due:
                document["sequence_number"], changed = due, True
        name = document["type"].encode() if changed and event.name and as_name(document.get("type")) else event.name
        self._out.append(encode_event(name, dump(document) if changed else event.data))

    def _done(self, *, marked: bool) -> None:
        """Only its last event makes a Responses stream whole."""

    def _write_ending(self, usage: Usage) -> None:
        if self._gate and self.stopped:
            for document in self._transcript.closing_events(self._gate.cut_in, usage):
                document["sequence_number"] = self.events_sent + len(self._out)
                self._send(StreamEvent(document["type"].encode(), b""), document, changed=True)
