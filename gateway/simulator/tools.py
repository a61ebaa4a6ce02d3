"""Finds the tool or the answer format that a request forces, and makes up a value that fits its JSON Schema."""

from typing import Any

import orjson

from gateway.simulator.errors import SimulatedError, invalid
from gateway.simulator.request import CheckedFields, OfferedTool

# A schema may refer to itself, so the example is bounded in depth and in size.
_MAX_DEPTH = 12
_MAX_BYTES = 16_000
_BYTES_PER_NODE = 8
_SCALARS = {"string": "simulated", "boolean": True, "null": None}


def force_tool(tools: list[OfferedTool], name: str | None) -> OfferedTool:
    """Return the named tool, or the first one if `name` is None."""
    for tool in tools:
        if name in (None, tool.name):
            return tool
    raise invalid("tool_choice", "forces a function that is not in 'tools'")


def openai_forced_tool(body: CheckedFields, *, nested: bool) -> OfferedTool | None:
    """Return the tool that `tool_choice` forces. Chat has a definition `nested` in a `function`, unlike Responses."""
    offered = [tool for tool in body.children("tools") if tool.values.get("type") == "function"]
    functions = [tool.child("function") if nested else tool for tool in offered]
    tools = [OfferedTool(function.required("name", str), function.child("parameters").values) for function in functions]
    choice = body.values.get("tool_choice")
    if choice == "required":
        return force_tool(tools, None)
    if isinstance(choice, dict) and choice.get("type") == "function":
        chosen = body.child("tool_choice")
        return force_tool(tools, (chosen.child("function") if nested else chosen).required("name", str))
    return None


def openai_answer_schema(answer_format: CheckedFields, *, nested: bool) -> dict[str, Any] | None:
    """Return the schema of an answer that must be JSON. Chat has it `nested` in a `json_schema`, unlike Responses."""
    if answer_format.values.get("type") in ("json_object", "json_schema"):
        return (answer_format.child("json_schema") if nested else answer_format).child("schema").values
    return None


def example_for(schema: dict[str, Any]) -> Any:
    """Return a value with the schema's types and required properties. Patterns, formats and lengths are ignored."""
    bytes_left = _MAX_BYTES

    def spend(size: int) -> None:
        nonlocal bytes_left
        bytes_left -= size
        if bytes_left < 0:
            raise SimulatedError(400, f"The schema needs an answer of more than {_MAX_BYTES} bytes.")

    def copied(value: Any) -> Any:
        spend(len(orjson.dumps(value)))
        return value

    def build(node: Any, depth: int) -> Any:
        spend(_BYTES_PER_NODE)
        if not isinstance(node, dict) or depth > _MAX_DEPTH:
            return None
        if isinstance(reference := node.get("$ref"), str):
            return build(_resolve(reference, schema), depth + 1)
        if "const" in node:
            return copied(node["const"])
        if options := _listed(node, "enum"):
            return copied(options[0])
        if options := _listed(node, "anyOf") or _listed(node, "oneOf") or _listed(node, "allOf"):
            # Null is how a recursive schema ends.
            return None if {"type": "null"} in options else build(options[0], depth + 1)
        kind = (_listed(node, "type") or [node.get("type", "object")])[0]
        if kind in ("integer", "number"):
            return copied(node.get("minimum", node.get("maximum", 1)))
        if kind == "array":
            return [build(node.get("items"), depth + 1)] if node.get("minItems") else []
        if kind != "object":
            return _SCALARS.get(str(kind))
        properties = node.get("properties")
        if not isinstance(properties, dict):
            return {"simulated": True}
        required = {name for name in _listed(node, "required") if isinstance(name, str)}
        return {copied(name): build(child, depth + 1) for name, child in properties.items() if name in required}

    return build(schema, 0)


def _listed(node: dict[str, Any], name: str) -> list[Any]:
    value = node.get(name)
    return value if isinstance(value, list) else []


def _resolve(reference: str, root: dict[str, Any]) -> Any:
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, dict) else None
    return node
