"""Finds what makes a call's cost impossible to bound from its body, in any format."""

from typing import Any

from gateway.wire.documents import Document, as_object, as_objects, as_text

# Tools that the caller runs. Any other type counts as the provider's, so that a new one is not let through.
_CALLERS_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "computer"),
    *("bash_", "text_editor_", "memory_"),
)
_SERVER_TOOL_FIELDS = ("web_search_options", "search_parameters", "mcp_servers", "plugins", "compound_custom")
_HELD_CONTEXT_FIELDS = (
    "previous_response_id",
    "conversation",
    "prompt",
    "container",
    "cachedContent",
    "cached_content",
)
_REFERENCES = frozenset({"file_id", "file_url", "document_url", "fileUri", "file_uri"})
# A tool's arguments and results are the application's own data, whatever their field names.
_OPAQUE = frozenset({"args", "response", "input"})


def server_tool(fields: Document) -> str | None:
    """The field that has the provider do billed work of its own."""
    for name in _SERVER_TOOL_FIELDS:
        if fields.get(name) not in (None, []):
            return name
    tools = fields.get("tools")
    if not all(map(_is_run_by_caller, [tools] if type(tools) is dict else as_objects(tools))):
        return "tools"
    management = fields.get("context_management")
    edits = as_objects(management) or as_objects(as_object(management).get("edits"))
    return "context_management" if any(as_text(edit.get("type")).startswith("compact") for edit in edits) else None


def held_context(fields: Document) -> str | None:
    """The field that has the provider read input which is not in the body."""
    for name in _HELD_CONTEXT_FIELDS:
        if fields.get(name):
            return name
    turns = fields.get("input")
    if any(turn.get("type") == "item_reference" or turn.keys() <= {"id", "type"} for turn in as_objects(turns)):
        return "item_reference"
    pending: list[Any] = [turns, fields.get("messages"), fields.get("contents")]
    while pending:
        if type(value := pending.pop()) is list:
            pending += value
        elif type(value) is dict:
            if found := next((name for name in _REFERENCES & value.keys() if value[name]), None):
                return found
            if value.get("type") == "document" and as_object(value.get("source")).get("type") == "url":
                return "document"
            if as_object(value.get("audio")).get("id"):
                return "audio"
            pending += [item for name, item in value.items() if name not in _OPAQUE]
    return None


def _is_run_by_caller(tool: Document) -> bool:
    if (kind := tool.get("type")) is not None:
        return as_text(kind).startswith(_CALLERS_TOOLS)
    # Anthropic's own tools need no type, and Gemini's are named by their one field.
    return "input_schema" in tool or tool.keys() <= {"functionDeclarations", "function_declarations"}
