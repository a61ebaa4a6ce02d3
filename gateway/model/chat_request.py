"""A request in no provider's format. Each format reads into this and writes from it."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True, slots=True)
class CacheBreakpoint:
    """Asks the provider to cache the prompt up to and including what is marked."""

    ttl: str | None = None


@dataclass(slots=True)
class Text:
    text: str
    cache: CacheBreakpoint | None = None


@dataclass(slots=True)
class Media:
    """An image, a document or a recording, with either `data` or `url`."""

    media_type: str
    data: str = ""  # base64
    url: str = ""
    name: str = ""
    detail: str | None = None
    cache: CacheBreakpoint | None = None


@dataclass(slots=True)
class SignedReasoning:
    """Reasoning as its provider wants it back. Only that provider's format can read it."""

    block: dict[str, Any]
    cache: CacheBreakpoint | None = None


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, unless the model wrote something else
    cache: CacheBreakpoint | None = None


@dataclass(slots=True)
class ToolResult:
    call_id: str
    content: list[Text | Media]
    is_error: bool = False
    name: str = ""
    cache: CacheBreakpoint | None = None


Part: TypeAlias = Text | Media | SignedReasoning | ToolCall | ToolResult


@dataclass(slots=True)
class Turn:
    role: Literal["user", "assistant"]
    parts: list[Part]


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    strict: bool = False
    cache: CacheBreakpoint | None = None


@dataclass(slots=True)
class JsonOutput:
    schema: dict[str, Any] | None = None  # None: any object
    name: str = "answer"
    description: str = ""


@dataclass(slots=True)
class Reasoning:
    """With neither an effort nor a budget, the model decides."""

    effort: Effort | None = None
    budget: int | None = None
    shown: bool = True


@dataclass(slots=True)
class ChatRequest:
    system: list[Text] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    continues_last_turn: bool = False
    tools: list[Tool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    required_tool: str | None = None
    parallel_calls: bool = True
    json_output: JsonOutput | None = None
    reasoning: Reasoning | None = None
    sampling: dict[str, float] = field(default_factory=dict)  # under chat's names
    cache: CacheBreakpoint | None = None  # wherever the prompt ends
