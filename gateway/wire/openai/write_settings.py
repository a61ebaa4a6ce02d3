from gateway.model.prompt import JsonOutput, Prompt, Text, Tool, ToolResult
from gateway.wire.documents import Document
from gateway.wire.translate import families, schemas
from gateway.wire.translate.crossing import Crossing
from gateway.wire.translate.fit import text_of

CANNOT_CONTINUE = "ends with an assistant's turn, which the target would answer and not continue. End with a user's."


def result_text(result: ToolResult) -> str:
    """OpenAI's formats have no flag for a tool that failed."""
    return f"Error: {text_of(result)}" if result.is_error else text_of(result)


def system_text(prompt: Prompt) -> list[Text]:
    """OpenAI refuses JSON mode unless the prompt has that word in it."""
    if prompt.json_output is None or prompt.json_output.schema:
        return prompt.system
    parts = (*prompt.system, *(part for turn in prompt.turns for part in turn.parts))
    has_word = any(isinstance(part, Text) and "json" in part.text.lower() for part in parts)
    return prompt.system if has_word else [*prompt.system, Text("Answer in JSON.")]


def function(tool: Tool, crossing: Crossing) -> Document:
    written: Document = {"name": tool.name, "parameters": tool.schema}
    if tool.description:
        written["description"] = tool.description
    if tool.strict and schemas.suits_strict_mode(tool.schema):
        written["strict"] = True
    elif tool.strict:
        crossing.drop("tools.strict")
    return written


def json_schema(output: JsonOutput, crossing: Crossing) -> Document:
    schema = output.schema or {}
    if schema.get("type", "object") != "object" and families.is_openais(crossing.model):
        raise crossing.unsupported("response_format", "needs an object at the top of its schema here. Wrap it in one.")
    written = {"name": output.name, "schema": schema, "strict": schemas.suits_strict_mode(schema)}
    if schema and not written["strict"]:
        crossing.drop("schema.strict")
    return written | {"description": output.description} if output.description else written
