from typing import Any

from gateway.model.chat_request import ChatRequest, JsonOutput, Text, Tool, ToolResult
from gateway.wire.json import Document, Fields, as_object, as_text
from gateway.wire.translate import checked as given
from gateway.wire.translate import families, schemas
from gateway.wire.translate.normalize import text_of
from gateway.wire.translate.translation import Translation, UntranslatableRequest

HARMLESS = frozenset(
    {"user", "safety_identifier", "metadata", "store", "service_tier", "prediction", "verbosity", "min_p"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "repetition_penalty", "reasoning_format"}
)


def read_tool_choice(fields: Fields, prompt: ChatRequest) -> None:
    prompt.parallel_calls = fields.get("parallel_tool_calls") is not False
    choice: Any = fields.get("tool_choice") or "auto"
    if choice in ("auto", "none", "required"):
        prompt.tool_choice = choice
    elif name := as_text(as_object(as_object(choice).get("function") or choice).get("name")):
        prompt.tool_choice, prompt.required_tool = "required", name
    else:
        raise UntranslatableRequest("tool_choice", "must be auto, none, required or one named tool on this target.")


def read_json_output(kind: Any, details: Document, name: str) -> JsonOutput | None:
    if kind in (None, "text"):
        return None
    if kind == "json_object":
        return JsonOutput()
    if kind != "json_schema":
        raise given.unknown_kind(name, kind)
    schema = given.mapping(details.get("schema"), "schema") or None
    return JsonOutput(schema, as_text(details.get("name")) or "answer", as_text(details.get("description")))


def read_function(function: Document) -> Tool:
    schema = schemas.of_tool(given.mapping(function.get("parameters"), "parameters"))
    description = given.text(function.get("description"), "description")
    return Tool(given.text(function.get("name"), "name"), description, schema, function.get("strict") is True)


CANNOT_CONTINUE = "ends with an assistant's turn, which the target would answer and not continue. End with a user's."


def result_text(result: ToolResult) -> str:
    """OpenAI's formats have no flag for a tool that failed."""
    return f"Error: {text_of(result)}" if result.is_error else text_of(result)


def system_text(prompt: ChatRequest) -> list[Text]:
    """OpenAI refuses JSON mode unless the prompt has that word in it."""
    if prompt.json_output is None or prompt.json_output.schema:
        return prompt.system
    parts = (*prompt.system, *(part for turn in prompt.turns for part in turn.parts))
    has_word = any(isinstance(part, Text) and "json" in part.text.lower() for part in parts)
    return prompt.system if has_word else [*prompt.system, Text("Answer in JSON.")]


def function(tool: Tool, translation: Translation) -> Document:
    written: Document = {"name": tool.name, "parameters": tool.schema}
    if tool.description:
        written["description"] = tool.description
    if tool.strict and schemas.suits_strict_mode(tool.schema):
        written["strict"] = True
    elif tool.strict:
        translation.drop("tools.strict")
    return written


def json_schema(output: JsonOutput, translation: Translation) -> Document:
    schema = output.schema or {}
    if schema.get("type", "object") != "object" and families.is_openai_model(translation.model):
        raise translation.unsupported(
            "response_format", "needs an object at the top of its schema here. Wrap it in one."
        )
    written = {"name": output.name, "schema": schema, "strict": schemas.suits_strict_mode(schema)}
    if schema and not written["strict"]:
        translation.drop("schema.strict")
    return written | {"description": output.description} if output.description else written
