"""Claude's settings for thinking, at Anthropic and through Converse alike."""

from gateway.model.prompt import Prompt, Signed, ToolResult
from gateway.wire.documents import Document
from gateway.wire.translate import families
from gateway.wire.translate.crossing import Crossing

LEAST_BUDGET = 1024


def budget_below(cap: int, wanted: int) -> int:
    """Claude refuses a budget that reaches the output cap."""
    return max(LEAST_BUDGET, wanted if wanted < cap else cap * 3 // 4)


def thinking_fields(prompt: Prompt, crossing: Crossing, cap: int) -> Document:
    reasoning, version = prompt.reasoning, families.claude_version(crossing.model)
    if reasoning is None:
        return {}
    if reasoning.effort == "none":
        return {"thinking": {"type": "disabled"}} if version >= (3, 7) else {}
    forces_a_tool = bool(prompt.tools) and prompt.tool_choice == "required"
    if version >= (4, 6) and not forces_a_tool:
        fields: Document = {"thinking": {"type": "adaptive", "display": "summarized" if reasoning.shown else "omitted"}}
        if effort := families.effort_of(reasoning):
            nearest = {"minimal": "low", "xhigh": "xhigh" if version >= (4, 7) else "high"}
            fields["output_config"] = {"effort": nearest.get(effort, effort)}
        return fields
    if version < (3, 7) or forces_a_tool or cap <= LEAST_BUDGET or _began_without_thinking(prompt):
        crossing.drop("reasoning_effort")
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget_below(cap, families.budget_of(reasoning))}}


def _began_without_thinking(prompt: Prompt) -> bool:
    """A budget is refused in the middle of a round of tool calls that did not open with Claude's own thinking."""
    unsigned = False
    for turn in reversed(prompt.turns):
        if turn.role == "assistant":
            unsigned = not isinstance(turn.parts[0], Signed)
        elif not isinstance(turn.parts[0], ToolResult):
            break
    return unsigned
