"""What a request asks for, in the same terms for every API."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MAX_OUTPUT_CAP = 10_000_000


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    schema: dict[str, Any]


@dataclass(slots=True)
class Ask:
    model: str
    input_tokens: int
    stream: bool = False
    choices: int = 1  # 0 for an API that generates nothing
    output_cap: int | None = None
    stops: Sequence[str] = ()
    forced_tool: Tool | None = None
    answer_schema: dict[str, Any] | None = None  # set when the answer must be JSON
