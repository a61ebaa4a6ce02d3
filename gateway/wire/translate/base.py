"""What a format provides to take part in translation: as a provider's, and as a caller's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import ClassVar, TypeAlias

from gateway.model.answer import Answer, AnswerEvent, Block
from gateway.model.chat_request import ChatRequest
from gateway.model.usage import Usage
from gateway.wire.endpoint import Endpoint
from gateway.wire.filters.base import FilterFactory
from gateway.wire.json import Document
from gateway.wire.reply import ReplyInfo
from gateway.wire.request import AttemptSettings, ParsedRequest
from gateway.wire.stream import StreamRelay
from gateway.wire.translate.normalize import PORTABLE_ID
from gateway.wire.translate.translation import Translation

# Gives the usage that a call is charged for, estimated if need be. A translated reply shows its caller the same.
ChargedUsage: TypeAlias = Callable[[ReplyInfo], Usage]


class Translator(ABC):
    """All that an attempt needs to know about formats. It may serve any number of attempts on its target."""

    path: str  # after the provider's version, or after the model's address where that is in the URL
    translated = True
    needs_output_cap = False
    takes_stops = False
    binary_stream = False

    @property
    @abstractmethod
    def dropped(self) -> tuple[str, ...]:
        """The caller's harmless fields that the provider is not sent. Complete once a body has been made."""

    @abstractmethod
    def body(self, outgoing: AttemptSettings) -> bytes: ...

    @abstractmethod
    def read_reply(
        self, raw: bytes, reply_info: ReplyInfo, new_filter: FilterFactory | None, charged: ChargedUsage
    ) -> bytes:
        """Meters an unstreamed reply and returns the caller's. Raises ReportedError or UnusableReply."""

    def relay(self, reply_info: ReplyInfo, new_filter: FilterFactory | None) -> StreamRelay:
        raise TypeError("This call has no stream")

    def bodies(self, outgoing: AttemptSettings) -> list[bytes]:
        """More than one only for a batch of embeddings that the provider does not take at once."""
        return [self.body(outgoing)]

    def read_replies(
        self, raws: Sequence[bytes], reply_info: ReplyInfo, new_filter: FilterFactory | None, charged: ChargedUsage
    ) -> bytes:
        """Takes the replies to `bodies`, in the same order."""
        (raw,) = raws
        return self.read_reply(raw, reply_info, new_filter, charged)


class RequestWriter(ABC):
    valid_id: ClassVar[re.Pattern[str]] = PORTABLE_ID

    def __init__(self, prompt: ChatRequest, translation: Translation) -> None:
        """Raises Unsupported."""
        self.prompt, self.translation = prompt, translation
        self.shared = self._write()

    @abstractmethod
    def _write(self) -> Document:
        """The fields that are the same in every attempt."""

    @abstractmethod
    def body(self, outgoing: AttemptSettings, stream: bool) -> Document:
        """Leaves `shared` as it is."""


class AnswerReader(ABC):
    """Errors and usage are not its concern: the format's `Endpoint` has read those. Raises UnusableReply."""

    @abstractmethod
    def whole(self, reply: Document) -> Iterable[AnswerEvent]: ...

    @abstractmethod
    def event(self, name: bytes, document: Document) -> Iterable[AnswerEvent]: ...

    def rest(self) -> Iterable[AnswerEvent]:
        """What is still held back when the stream ends."""
        return ()


class AnswerWriter(ABC):
    """Is either asked for the `whole` answer, or told of one block after another and then the `ending`."""

    seals_thoughts: ClassVar[bool] = False  # whether a block of reasoning has a standard field for a signature
    hides_thoughts: ClassVar[bool] = False  # whether its callers expect no reasoning unless they ask for it
    carries_media: ClassVar[bool] = False

    def __init__(
        self,
        api: Endpoint,
        request: ParsedRequest,
        translation: Translation,
        reply_info: ReplyInfo,
        wants_thoughts: bool,
    ) -> None:
        self.api, self.request, self.translation, self.reply_info = api, request, translation, reply_info
        self.wants_thoughts = wants_thoughts
        self.send: Callable[[bytes], None] = lambda event: None

    @cached_property
    def model(self) -> str:
        """One name for the whole answer, though the provider may change its own midway."""
        return self.reply_info.model or self.translation.model

    @abstractmethod
    def whole(self, answer: Answer, usage: Usage) -> Document: ...

    @abstractmethod
    def opening(self) -> None: ...

    @abstractmethod
    def begin(self, block: Block) -> None: ...

    @abstractmethod
    def extend(self, block: Block, text: str) -> None: ...

    @abstractmethod
    def close(self, block: Block) -> None: ...

    @abstractmethod
    def ending(self, answer: Answer, usage: Usage) -> None: ...
