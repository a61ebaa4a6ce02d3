from gateway.model.usage import Usage
from gateway.rules.stops import StopFilter, Stops
from gateway.wire.documents import Document, as_count, as_name, as_object, as_objects, dump
from gateway.wire.gemini import fields
from gateway.wire.gemini.framing import GeminiParser, chunk
from gateway.wire.reading import Reading, ReportedError, UnusableReply
from gateway.wire.sse import Event
from gateway.wire.stream import StreamRelay


class _Candidate:
    __slots__ = ("closed", "filter", "finished", "searches")

    def __init__(self, stops: Stops | None) -> None:
        self.filter = StopFilter(stops) if stops else None
        self.finished = False  # by the provider
        self.closed = False  # by a stop sequence
        self.searches = 0


class GeminiStream(StreamRelay):
    def __init__(self, reading: Reading, stops: Stops | None, candidates: int, as_array: bool) -> None:
        super().__init__(reading)
        self._parser = GeminiParser()
        self._stops = stops
        self._asked = candidates
        self._as_array = as_array
        self._candidates: dict[int, _Candidate] = {}
        self._blocked = False
        self._last_chunk: Document | None = None  # of a stream that was cut, waiting for its usage

    @property
    def answer_finished(self) -> bool:
        return self._is_whole() and (self._blocked or len(self._candidates) >= self._asked)

    def _meter(self, event: Event, document: Document) -> None:
        reading = self.reading
        usage = fields.note_envelope(document, reading)
        if document.get("error") or event.name == b"error":
            raise ReportedError(document)
        if reason := fields.block_reason(document):
            reading.finish_reason, self._blocked, self.has_content = reason, True, True
        for candidate in as_objects(document.get("candidates")):
            state, parts = self._state_of(candidate), fields.parts_of(candidate)
            reading.generated_tokens += fields.generated_tokens(parts)
            state.searches = fields.searches_in(candidate, reading.model) or state.searches
            self.has_content = self.has_content or any(part.get("text", True) for part in parts)
            if reason := as_name(candidate.get("finishReason")):
                state.finished = self.has_content = True
                ran_out = reason == "MAX_TOKENS" and not reading.cut  # which then speaks for the whole answer
                reading.finish_reason = reason if ran_out else reading.finish_reason or reason
        if reading.usage:
            reading.usage.web_searches = sum(state.searches for state in self._candidates.values())
        if usage:
            reading.usage_is_final = self._is_whole()

    def _pass_on(self, event: Event, document: Document) -> None:
        if not (self._stops and self._filter(document)):
            self._write(event.data)
            return
        states = self._candidates.values()
        if len(states) >= self._asked and all(state.closed or state.finished for state in states):
            self.stopped = not self._is_whole()
        if self.stopped:
            self._last_chunk = document
        elif document["candidates"] or "usageMetadata" in document:
            self._write(dump(document))

    def _filter(self, document: Document) -> bool:
        """Edits the chunk, and says whether it did."""
        candidates = as_objects(document.get("candidates"))
        kept = [candidate for candidate in candidates if not self._state_of(candidate).closed]
        edits = [self._filter_candidate(candidate, self._state_of(candidate)) for candidate in kept]
        if changed := any(edits) or len(kept) < len(candidates):
            document["candidates"] = kept
        return changed

    def _filter_candidate(self, candidate: Document, state: _Candidate) -> bool:
        assert state.filter
        came = fields.parts_of(candidate)
        going: list[Document] = []
        for part in came:
            if fields.is_answer_text(part):
                going.append({**part, "text": state.filter.feed(part["text"])})
            elif text := state.filter.feed("", last=True):
                going.append({"text": text})
            if state.filter.matched is not None:
                break
            if not fields.is_answer_text(part):
                going.append(part)
        if state.finished and (text := state.filter.feed("", last=True)):
            going.append({"text": text})
        state.closed = state.filter.matched is not None
        if going == came and not state.closed:
            return False
        candidate["content"] = {
            "role": "model",
            **as_object(candidate.get("content")),
            "parts": going or [{"text": ""}],
        }
        candidate.pop("logprobsResult", None)  # it would run ahead of the text
        if state.closed:
            fields.mark_stopped(candidate)
            self.reading.finish_reason, self.reading.cut = "STOP", True
        return True

    def _done(self, *, marked: bool) -> None:
        """The format has no last event, and usage may follow the finish reason, so only the close ends a stream."""
        self.ended = self._is_whole()

    def _write_ending(self, usage: Usage) -> None:
        if self._last_chunk:
            self._write(dump({**self._last_chunk, "usageMetadata": fields.write_usage(usage)}))
        if self._as_array:
            self._out.append(b"]")

    def _write(self, json: bytes) -> None:
        self._out.append(chunk(json, as_array=self._as_array, first=not (self.events_sent or self._out)))

    def _state_of(self, candidate: Document) -> _Candidate:
        index = as_count(candidate.get("index"))
        if (state := self._candidates.get(index)) is None:
            if len(self._candidates) >= fields.MAX_CANDIDATES:
                raise UnusableReply(f"sent more than {fields.MAX_CANDIDATES} candidates")
            state = self._candidates[index] = _Candidate(self._stops)
        return state

    def _is_whole(self) -> bool:
        return self._blocked or (bool(self._candidates) and all(it.finished for it in self._candidates.values()))
