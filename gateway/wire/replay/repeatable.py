"""Whether asking again would only repeat the answer, in any format."""

from typing import Any

from gateway.wire.documents import Document, as_object, as_objects, as_text
from gateway.wire.gemini.spelling import camel_cased, pick, repeated

_HELD_STATE = ("previous_response_id", "conversation", "container", "cachedContent", "cached_content")
_SERVER_TOOL_FIELDS = ("web_search_options", "search_parameters", "search_settings", "data_sources")
_SERVER_TOOL_LISTS = ("mcp_servers", "plugins", "enable_search")
# The caller runs these, so the model only says what to run. Anthropic's have a date after the name.
_CALLERS_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "tool_search")
_CALLERS_DATED_TOOLS = ("bash_", "text_editor_", "computer_", "memory_", "tool_search_tool_")


def temperature_is_zero(api: str, fields: Document) -> bool:
    settings = as_object(pick(fields, "generationConfig")) if api == "gemini" else fields
    temperature = settings.get("temperature")
    return type(temperature) in (int, float) and temperature == 0


def names_held_state(fields: Document) -> bool:
    """What a provider keeps can change or go, while the request stays the same."""
    if any(fields.get(name) is not None for name in _HELD_STATE) or type(fields.get("prompt")) is dict:
        return True
    return any(
        item.get("type") == "item_reference" or item.keys() == {"id"} for item in as_objects(fields.get("input"))
    )


def uses_server_tools(api: str, fields: Document) -> bool:
    """They see the world as it is now, and some change it."""
    if any(fields.get(name) is not None for name in _SERVER_TOOL_FIELDS) or any(map(fields.get, _SERVER_TOOL_LISTS)):
        return True
    tools = repeated(fields.get("tools"))
    if api == "gemini":
        return any(camel_cased(tool).keys() - {"functionDeclarations", "computerUse"} for tool in tools)
    return not all(_is_callers(tool.get("type")) for tool in tools)


def _is_callers(kind: Any) -> bool:
    return kind is None or kind in _CALLERS_TOOLS or as_text(kind).startswith(_CALLERS_DATED_TOOLS)
