from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gateway.model.usage import Usage
from gateway.rules.stops import Stops
from gateway.wire.reading import Reading
from gateway.wire.request import Outgoing
from gateway.wire.stream import StreamRelay

# Gives the usage that a call is charged for, estimated if need be. A translated reply shows its caller the same.
ChargedUsage: TypeAlias = Callable[[Reading], Usage]


class Bridge(ABC):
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
    def body(self, outgoing: Outgoing) -> bytes: ...

    @abstractmethod
    def read_reply(self, raw: bytes, reading: Reading, stops: Stops | None, charged: ChargedUsage) -> bytes:
        """Meters an unstreamed reply and returns the caller's. Raises ReportedError or UnusableReply."""

    def relay(self, reading: Reading, stops: Stops | None) -> StreamRelay:
        raise TypeError("This call has no stream")

    def bodies(self, outgoing: Outgoing) -> list[bytes]:
        """More than one only for a batch of embeddings that the provider does not take at once."""
        return [self.body(outgoing)]

    def read_replies(
        self, raws: Sequence[bytes], reading: Reading, stops: Stops | None, charged: ChargedUsage
    ) -> bytes:
        """Takes the replies to `bodies`, in the same order."""
        (raw,) = raws
        return self.read_reply(raw, reading, stops, charged)
