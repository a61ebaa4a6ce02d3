"""What Claude requires of a request, at Anthropic and through Converse alike."""

from typing import Any

from gateway.model.chat_request import ChatRequest, JsonOutput, SignedReasoning, Tool, ToolResult
from gateway.wire.json import Document, as_count, as_object
from gateway.wire.translate import families, schemas
from gateway.wire.translate.translation import Translation


def check_last_turn(chat: ChatRequest, translation: Translation) -> None:
    """Refuse a prefilled answer (a final assistant's turn) for the models that do not accept one."""
    model = translation.model
    if chat.turns[-1].role == "assistant" and families.is_claude(model) and families.claude_version(model) >= (4, 6):
        reason = "ends with an assistant's turn, which the target's model refuses. End with a user's."
        raise translation.untranslatable("messages", reason)


def output_schema(output: JsonOutput, translation: Translation) -> Document:
    """Return a structured output's schema as Claude takes it. Raises UntranslatableRequest."""
    if output.schema is None:
        reason = "needs a schema on this target, which has no mode for JSON of any shape. Give one."
    elif not schemas.survives_closing(output.schema):
        reason = "has an object that does not name all its properties in one place, as this target needs. Name them."
    else:
        return schemas.for_claude(schemas.described(output))
    raise translation.untranslatable("response_format", reason)


def strict_schema(tool: Tool, translation: Translation) -> Document | None:
    """Return the schema to enforce on a tool's arguments, or None if none is asked for or possible."""
    if tool.strict and not schemas.is_combined(tool.schema) and schemas.survives_closing(tool.schema):
        return schemas.for_claude(tool.schema)
    if tool.strict:
        translation.drop("tools.strict")
    return None


LEAST_BUDGET = 1024


def budget_below(cap: int, wanted: int) -> int:
    """Return a thinking budget under the output cap, since Claude refuses one that reaches it."""
    return max(LEAST_BUDGET, wanted if wanted < cap else cap * 3 // 4)  # leaves a quarter for the answer


def with_budget_below(cap: int, options: Any, name: str) -> Document | None:
    """Return the options with their thinking budget lowered under the cap, or None if it need not or cannot be."""
    budget = as_count(as_object(options).get(name))
    return {**options, name: budget_below(cap, budget)} if budget >= cap > LEAST_BUDGET else None


def thinking_fields(chat: ChatRequest, translation: Translation) -> Document:
    """Return the request's fields for thinking, in the form that the model's version takes."""
    reasoning, version = chat.reasoning, families.claude_version(translation.model)
    if reasoning is None:
        return {}
    if reasoning.effort == "none":
        return {"thinking": {"type": "disabled"}} if version >= (3, 7) else {}
    forces_a_tool = bool(chat.tools) and chat.tool_choice == "required"
    if version >= (4, 6) and not forces_a_tool:
        fields: Document = {"thinking": {"type": "adaptive", "display": "summarized" if reasoning.shown else "omitted"}}
        if effort := families.effort_of(reasoning):
            nearest = {"minimal": "low", "xhigh": "xhigh" if version >= (4, 7) else "high"}
            fields["output_config"] = {"effort": nearest.get(effort, effort)}
        return fields
    if version < (3, 7) or forces_a_tool or _began_without_thinking(chat):
        translation.drop("reasoning_effort")
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": families.budget_of(reasoning)}}


def fit_thinking(fields: Document, cap: int, translation: Translation) -> None:
    """Lower the budget in `thinking_fields` below the output cap, or remove the thinking if no budget fits."""
    thinking = fields.get("thinking", {})
    if "budget_tokens" not in thinking:
        return
    if cap > LEAST_BUDGET:
        thinking["budget_tokens"] = budget_below(cap, thinking["budget_tokens"])
    else:
        del fields["thinking"]
        translation.drop("reasoning_effort")


def _began_without_thinking(chat: ChatRequest) -> bool:
    """Say whether the current round of tool calls opened without Claude's own thinking.

    Claude refuses a thinking budget in the middle of such a round.
    """
    unsigned = False
    for turn in reversed(chat.turns):
        if turn.role == "assistant":
            unsigned = not isinstance(turn.parts[0], SignedReasoning)
        elif not isinstance(turn.parts[0], ToolResult):
            break
    return unsigned
