from typing import Any

from gateway.model.prompt import JsonOutput, Prompt, Tool
from gateway.wire.documents import Document, as_object, as_text
from gateway.wire.translate import given, schemas
from gateway.wire.translate.crossing import Unsupported

HARMLESS = frozenset(
    {"user", "safety_identifier", "metadata", "store", "service_tier", "prediction", "verbosity", "min_p"}
    | {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "repetition_penalty", "reasoning_format"}
)


def read_tool_choice(fields: Document, prompt: Prompt) -> None:
    prompt.parallel_calls = fields.get("parallel_tool_calls") is not False
    choice: Any = fields.get("tool_choice") or "auto"
    if choice in ("auto", "none", "required"):
        prompt.tool_choice = choice
    elif name := as_text(as_object(as_object(choice).get("function") or choice).get("name")):
        prompt.tool_choice, prompt.required_tool = "required", name
    else:
        raise Unsupported("tool_choice", "must be auto, none, required or one named tool on this target.")


def read_json_output(kind: Any, details: Document, name: str) -> JsonOutput | None:
    if kind in (None, "text"):
        return None
    if kind == "json_object":
        return JsonOutput()
    if kind != "json_schema":
        raise given.unknown_kind(name, kind)
    schema = given.an_object(details.get("schema"), "schema") or None
    return JsonOutput(schema, as_text(details.get("name")) or "answer", as_text(details.get("description")))


def read_function(function: Document) -> Tool:
    schema = schemas.of_tool(given.an_object(function.get("parameters"), "parameters"))
    description = given.text(function.get("description"), "description")
    return Tool(given.text(function.get("name"), "name"), description, schema, function.get("strict") is True)
