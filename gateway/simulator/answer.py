"""Composes an answer's text, and cuts it at the request's output cap or stop sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Literal

import orjson

from gateway.simulator import tokens
from gateway.simulator.errors import SimulatedError
from gateway.simulator.request import SimulatedRequest
from gateway.simulator.tools import example_for

# The first word marks the answer as simulated, so that the mark survives a cap of one token.
_OPENING = "Simulated"
_SCRIPT = (
    "answer: no model wrote this. It comes from a stand-in that talks like a real provider, one word at a time, "
    "so that you can watch a call be paced, cut and priced at no cost. The text is the same for any prompt, and it "
    "starts over if you ask for more. Simulated"
)
_WORDS = [f" {word}" for word in _SCRIPT.split()]

FinishReason = Literal["finished", "stop_sequence", "length", "tool_call"]


@dataclass(frozen=True, slots=True)
class SimulatedChoice:
    pieces: list[str]  # one for each token: text, or a tool's arguments
    ending: FinishReason
    tool_name: str | None = None
    stop_sequence: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True, slots=True)
class SimulatedAnswer:
    id: str  # each API adds its own prefix
    created: int
    choices: list[SimulatedChoice]

    @property
    def output_tokens(self) -> int:
        return sum(len(choice.pieces) for choice in self.choices)


def compose(request: SimulatedRequest, length: int) -> SimulatedChoice:
    """Return one choice: a forced tool call, JSON that fits the schema, or `length` tokens of text."""
    if request.forced_tool:
        pieces = _json_pieces(request.forced_tool.schema)
        kept = pieces[: request.output_cap]
        return SimulatedChoice(kept, "tool_call" if kept == pieces else "length", tool_name=request.forced_tool.name)
    pieces = _words(length) if request.answer_schema is None else _json_pieces(request.answer_schema)
    kept = pieces[: request.output_cap]
    return _stopped(kept, request.stops) or SimulatedChoice(kept, "finished" if len(kept) == len(pieces) else "length")


def _words(length: int) -> list[str]:
    return [_OPENING, *islice(cycle(_WORDS), max(length - 1, 0))]


def _json_pieces(schema: dict[str, Any]) -> list[str]:
    try:
        return tokens.split(orjson.dumps(example_for(schema)).decode())
    except orjson.JSONEncodeError:
        raise SimulatedError(400, "The schema is nested too deeply.") from None


def _stopped(pieces: list[str], stops: Sequence[str]) -> SimulatedChoice | None:
    """Return the choice cut before its first stop sequence, or None if it holds none."""
    if not stops:
        return None
    text = "".join(pieces)
    matches = [(start, stop) for stop in stops if stop and (start := text.find(stop)) >= 0]
    if not matches:
        return None
    room, stop = min(matches)
    kept = []
    for piece in pieces:
        if room <= 0:
            break
        kept.append(piece[:room])
        room -= len(piece)
    return SimulatedChoice(kept, "stop_sequence", stop_sequence=stop)
