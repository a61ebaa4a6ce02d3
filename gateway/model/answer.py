"""A reply in no provider's format: the events that a reader finds, streamed or not, and the answer that they make."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from gateway.model.chat_request import Media, SignedReasoning

FinishReason: TypeAlias = Literal["stop", "stop_sequence", "length", "tool_calls", "content_filter"]


@dataclass(slots=True)
class Delta:
    """More of the answer's text, of its reasoning, or of the arguments of the call that started last."""

    kind: Literal["text", "thought", "call"]
    text: str


@dataclass(slots=True)
class CallStart:
    id: str  # empty if the provider gave none
    name: str


@dataclass(slots=True)
class Finish:
    reason: FinishReason
    stop_sequence: str | None = None


AnswerEvent: TypeAlias = Delta | CallStart | SignedReasoning | Media | Finish


@dataclass(slots=True)
class Block:
    kind: Literal["text", "thought", "call"]
    pieces: list[str] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    seal: str = ""  # signed reasoning, packed for the caller to send back
    cut_short: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True)
class Answer:
    blocks: list[Block] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    finish: Finish = field(default_factory=lambda: Finish("stop"))
    seal: str = ""  # what no block could carry
