from gateway.model.errors import without_frames
from gateway.model.usage import Usage
from gateway.rules.stops import Stops
from gateway.wire.documents import Document
from gateway.wire.reading import UnusableReply
from gateway.wire.sse import MAX_EVENT_BYTES, Event
from gateway.wire.stream import StreamRelay
from gateway.wire.translate.composer import Composer
from gateway.wire.translate.sides import AnswerReader, AnswerWriter

# The answer is kept until it ends, since some formats repeat it. This counts the provider's framing too.
_MAX_STREAM_BYTES = 8 * MAX_EVENT_BYTES


class TranslatedStream(StreamRelay):
    """The provider's own relay frames, meters and judges the stream. Only what is passed on differs."""

    def __init__(self, native: StreamRelay, reader: AnswerReader, writer: AnswerWriter, stops: Stops | None) -> None:
        super().__init__(native.reading)
        self._native, self._parser = native, native._parser
        self._reader, self._writer = reader, writer
        self._composer = Composer(writer, stops, stream=True)
        self._opened = False
        self._size = 0
        writer.send = self._out.append

    @property
    def answer_finished(self) -> bool:
        return self._native.answer_finished

    def _meter(self, event: Event, document: Document) -> None:
        self._native._meter(event, document)
        self.has_content, self.ended = self._native.has_content, self._native.ended

    def _pass_on(self, event: Event, document: Document) -> None:
        self._size += len(event.data)
        if self._size > _MAX_STREAM_BYTES:
            raise UnusableReply(f"sent a stream of more than {_MAX_STREAM_BYTES >> 20} MiB")
        composer = self._composer
        if events := list(self._reader.event(event.name, document)):
            self._open()
            composer.add(events)
        # Where the provider has finished by itself, its usage is a moment away and worth waiting for.
        if self.ended or (composer.cut and not composer.provider_finished):
            self._finish()
            self.stopped = not self.ended

    def _done(self, *, marked: bool) -> None:
        if self.over:
            return
        try:
            self._native._done(marked=marked)
            if self._native.ended:
                self._finish()
                self.has_content = self.ended = True
        except UnusableReply as failure:
            self.failure = without_frames(failure)

    def _open(self) -> None:
        if not self._opened:
            self._opened = True
            self._writer.opening()

    def _finish(self) -> None:
        self._open()
        self._composer.add(self._reader.rest())
        self._composer.finish()

    def _write_ending(self, usage: Usage) -> None:
        self._writer.ending(self._composer.answer, usage.with_side_calls_added())
