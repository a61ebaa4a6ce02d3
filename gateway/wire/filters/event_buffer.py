"""Stop sequences in formats whose text comes in blocks, with events of other kinds between them."""

from collections import deque
from dataclasses import dataclass

from gateway.wire.filters.stops import StopFilter, StopSequences
from gateway.wire.json import Document
from gateway.wire.sse import StreamEvent

_MAX_WAITING = 4096


@dataclass(slots=True)
class BufferedEvent:
    event: StreamEvent
    document: Document
    text: str = ""  # the answer text that it carries
    shortened: bool = False  # `text` is only a part of what the document has


class EventBuffer:
    """Events wait here, in order, behind any text that may begin a stop sequence, which may span blocks."""

    def __init__(self, stops: StopSequences) -> None:
        self._filter = StopFilter(stops)
        self._waiting: deque[BufferedEvent] = deque()

    @property
    def matched(self) -> str | None:
        return self._filter.matched

    @property
    def cut_in(self) -> Document:
        """After a match: the event in which it began."""
        return self._waiting[0].document

    def push(self, passage: BufferedEvent, *, ends_text: bool = False) -> list[BufferedEvent]:
        """Returns what may go on now. `ends_text` marks an event that no stop sequence can span."""
        self._waiting.append(passage)
        free = len(self._filter.feed(passage.text, last=ends_text or len(self._waiting) > _MAX_WAITING))
        released = []
        while self._waiting and len(self._waiting[0].text) <= free:
            released.append(self._waiting.popleft())
            free -= len(released[-1].text)
        if free:
            split = self._waiting[0]
            released.append(BufferedEvent(split.event, split.document, split.text[:free], shortened=True))
            split.text, split.shortened = split.text[free:], True
        return released
