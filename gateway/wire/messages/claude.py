"""What Claude demands of a prompt, at Anthropic and through Converse alike.

Claude's settings for thinking, at Anthropic and through Converse alike.
"""

from gateway.model.chat_request import ChatRequest, JsonOutput, SignedReasoning, Tool, ToolResult
from gateway.wire.json import Document
from gateway.wire.translate import families, schemas
from gateway.wire.translate.translation import Translation


def check_last_turn(prompt: ChatRequest, translation: Translation) -> None:
    model = translation.model
    if prompt.turns[-1].role == "assistant" and families.is_claude(model) and families.claude_version(model) >= (4, 6):
        reason = "ends with an assistant's turn, which the target's model refuses. End with a user's."
        raise translation.unsupported("messages", reason)


def output_schema(output: JsonOutput, translation: Translation) -> Document:
    if output.schema is None:
        reason = "needs a schema on this target, which has no mode for JSON of any shape. Give one."
    elif not schemas.survives_closing(output.schema):
        reason = "has an object that does not name all its properties in one place, as this target needs. Name them."
    else:
        return schemas.for_claude(schemas.described(output))
    raise translation.unsupported("response_format", reason)


def strict_schema(tool: Tool, translation: Translation) -> Document | None:
    """None if the tool's arguments are not to be enforced, or cannot be."""
    if tool.strict and not schemas.is_combined(tool.schema) and schemas.survives_closing(tool.schema):
        return schemas.for_claude(tool.schema)
    if tool.strict:
        translation.drop("tools.strict")
    return None


LEAST_BUDGET = 1024


def budget_below(cap: int, wanted: int) -> int:
    """Claude refuses a budget that reaches the output cap."""
    return max(LEAST_BUDGET, wanted if wanted < cap else cap * 3 // 4)


def thinking_fields(prompt: ChatRequest, translation: Translation, cap: int) -> Document:
    reasoning, version = prompt.reasoning, families.claude_version(translation.model)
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
        translation.drop("reasoning_effort")
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget_below(cap, families.budget_of(reasoning))}}


def _began_without_thinking(prompt: ChatRequest) -> bool:
    """A budget is refused in the middle of a round of tool calls that did not open with Claude's own thinking."""
    unsigned = False
    for turn in reversed(prompt.turns):
        if turn.role == "assistant":
            unsigned = not isinstance(turn.parts[0], SignedReasoning)
        elif not isinstance(turn.parts[0], ToolResult):
            break
    return unsigned
