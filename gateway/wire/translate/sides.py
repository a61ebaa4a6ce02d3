"""What a format provides to take part in translation: as a provider's, and as a caller's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import ClassVar

from gateway.model.answer import Answer, AnswerEvent, Block
from gateway.model.prompt import Prompt
from gateway.model.usage import Usage
from gateway.wire.api import Api
from gateway.wire.documents import Document
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing, Request
from gateway.wire.translate.crossing import Crossing
from gateway.wire.translate.fit import PORTABLE_ID


class PromptWriter(ABC):
    valid_id: ClassVar[re.Pattern[str]] = PORTABLE_ID

    def __init__(self, prompt: Prompt, crossing: Crossing) -> None:
        """Raises Unsupported."""
        self.prompt, self.crossing = prompt, crossing
        self.shared = self._write()

    @abstractmethod
    def _write(self) -> Document:
        """The fields that are the same in every attempt."""

    @abstractmethod
    def body(self, outgoing: Outgoing, stream: bool) -> Document:
        """Leaves `shared` as it is."""


class AnswerReader(ABC):
    """Errors and usage are not its concern: the format's `Api` has read those. Raises UnusableReply."""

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

    def __init__(self, api: Api, request: Request, crossing: Crossing, reading: Reading, wants_thoughts: bool) -> None:
        self.api, self.request, self.crossing, self.reading = api, request, crossing, reading
        self.wants_thoughts = wants_thoughts
        self.send: Callable[[bytes], None] = lambda event: None

    @cached_property
    def model(self) -> str:
        """One name for the whole answer, though the provider may change its own midway."""
        return self.reading.model or self.crossing.model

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
