"""Finds the tools that a provider runs and bills by itself, in a request of any format."""

from gateway.wire.documents import Document, as_object, as_objects, as_text

# Tools that the caller runs. Any other type counts as the provider's, so that a new one is not let through.
_CALLERS_TOOLS = (
    *("function", "custom", "namespace", "local_shell", "apply_patch", "computer"),
    *("bash_", "text_editor_", "memory_"),
)
_SERVER_TOOL_FIELDS = ("web_search_options", "search_parameters", "mcp_servers", "plugins", "compound_custom")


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


def _is_run_by_caller(tool: Document) -> bool:
    if (kind := tool.get("type")) is not None:
        return as_text(kind).startswith(_CALLERS_TOOLS)
    # Anthropic's own tools need no type, and Gemini's are named by their one field.
    return "input_schema" in tool or tool.keys() <= {"functionDeclarations", "function_declarations"}
