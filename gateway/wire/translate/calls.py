"""OpenAI's formats may interleave the fragments of parallel calls. Other formats need one call after another."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from gateway.model.answer import AnswerEvent, CallStart, Delta
from gateway.wire.reading import UnusableReply
from gateway.wire.translate.arguments import object_in


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    started: bool = False

    def is_whole(self) -> bool:
        return object_in("".join(self.arguments)) is not None


class CallQueue:
    def __init__(self) -> None:
        self._calls: dict[Hashable, _Call] = {}
        self._live: _Call | None = None
        self._deferred: list[AnswerEvent] = []

    def has_arguments(self, key: Hashable) -> bool:
        return key in self._calls and bool(self._calls[key].arguments)

    def name_of(self, key: Hashable) -> str:
        return self._calls[key].name if key in self._calls else ""

    def is_whole(self, key: Hashable) -> bool:
        return key in self._calls and self._calls[key].is_whole()

    def add(self, key: Hashable, call_id: str, name: str, arguments: str) -> Iterator[AnswerEvent]:
        call = self._calls.setdefault(key, _Call())
        is_named_now = bool(name) and not call.name
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.arguments.append(arguments)
        if call is self._live:
            yield Delta("call", arguments)
        elif call.started and arguments.strip():
            raise UnusableReply("sent more arguments for a tool call that was complete")
        elif is_named_now and self._is_free():
            yield from self._start(call)

    def after_calls(self, event: AnswerEvent) -> Iterator[AnswerEvent]:
        """Text that comes in the middle of a call's arguments waits until the end."""
        if self._deferred or not self._is_free():
            self._deferred.append(event)
        else:
            self._live = None
            yield event

    def rest(self) -> Iterator[AnswerEvent]:
        for call in self._calls.values():
            if not call.started and (call.name or call.arguments):
                if not call.name:
                    raise UnusableReply("sent a tool call without a name")
                yield from self._start(call)
        deferred, self._deferred = self._deferred, []
        yield from deferred

    def _start(self, call: _Call) -> Iterator[AnswerEvent]:
        self._live, call.started = call, True
        yield CallStart(call.id, call.name)
        yield Delta("call", "".join(call.arguments))

    def _is_free(self) -> bool:
        return self._live is None or self._live.is_whole()
