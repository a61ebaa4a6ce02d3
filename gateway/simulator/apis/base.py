from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from gateway.simulator.answer import Answer
from gateway.simulator.ask import Ask
from gateway.simulator.errors import Refusal
from gateway.simulator.frames import Frame
from gateway.simulator.vendors import Vendor


class Call(ABC):
    """One request to one API. The constructor reads the body, and raises a `Refusal` if it is bad."""

    vendor: ClassVar[Vendor]
    free: ClassVar[bool] = False  # outside the limits and the token totals
    ask: Ask

    @abstractmethod
    def whole(self, answer: Answer) -> dict[str, Any]: ...


class StreamableCall(Call):
    @abstractmethod
    def events(self, answer: Answer) -> Iterator[Frame]: ...

    @abstractmethod
    def error_event(self, answer: Answer, refusal: Refusal, events_sent: int) -> Frame: ...
