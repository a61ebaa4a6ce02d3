"""What Claude demands of a prompt, at Anthropic and through Converse alike."""

from gateway.model.prompt import JsonOutput, Prompt, Tool
from gateway.wire.documents import Document
from gateway.wire.translate import families, schemas
from gateway.wire.translate.crossing import Crossing


def check_last_turn(prompt: Prompt, crossing: Crossing) -> None:
    model = crossing.model
    if prompt.turns[-1].role == "assistant" and families.is_claude(model) and families.claude_version(model) >= (4, 6):
        reason = "ends with an assistant's turn, which the target's model refuses. End with a user's."
        raise crossing.unsupported("messages", reason)


def output_schema(output: JsonOutput, crossing: Crossing) -> Document:
    if output.schema is None:
        reason = "needs a schema on this target, which has no mode for JSON of any shape. Give one."
    elif not schemas.survives_closing(output.schema):
        reason = "has an object that does not name all its properties in one place, as this target needs. Name them."
    else:
        return schemas.for_claude(schemas.described(output))
    raise crossing.unsupported("response_format", reason)


def strict_schema(tool: Tool, crossing: Crossing) -> Document | None:
    """None if the tool's arguments are not to be enforced, or cannot be."""
    if tool.strict and not schemas.is_combined(tool.schema) and schemas.survives_closing(tool.schema):
        return schemas.for_claude(tool.schema)
    if tool.strict:
        crossing.drop("tools.strict")
    return None
