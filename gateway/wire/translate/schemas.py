"""JSON Schema in each provider's dialect. Only keywords are touched, never a property that has a keyword's name."""

from collections.abc import Callable
from typing import Any

from gateway.wire.documents import Document, as_object, as_text, dump
from gateway.wire.gemini.spelling import camel_cased

_HOLDS_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_HOLDS_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_BOUNDS = (*_COUNTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")


def _rewritten(schema: Any, edit: Callable[[Document], Document]) -> Any:
    """A copy. References are not followed, so a recursive schema ends like any other."""
    if type(schema) is list:
        return [_rewritten(item, edit) for item in schema]
    if type(schema) is not dict:
        return schema
    node = edit(dict(schema))
    for name, value in node.items():
        if name in _HOLDS_SCHEMAS:
            node[name] = _rewritten(value, edit)
        elif name in _HOLDS_NAMED_SCHEMAS and type(value) is dict:
            node[name] = {key: _rewritten(item, edit) for key, item in value.items()}
    return node


def _is_object(node: Document) -> bool:
    return node.get("type") == "object" or "properties" in node


def of_tool(schema: Document) -> Document:
    """Every provider wants a tool's arguments declared as an object, even where there are none."""
    return schema if "type" in schema else {"type": "object", "properties": {}, **schema}


def from_openapi(schema: Document) -> Document:
    """Gemini's `parameters` and `responseSchema`."""

    def edit(node: Document) -> Document:
        node = {f"${name}" if name in ("ref", "defs") else name: value for name, value in camel_cased(node).items()}
        node.pop("propertyOrdering", None)
        if "$ref" in node:
            node["$ref"] = as_text(node["$ref"]).replace("#/defs/", "#/$defs/")
        nullable, kind = node.pop("nullable", False), as_text(node.pop("type", None)).lower()
        if kind not in ("", "type_unspecified"):
            node["type"] = [kind, "null"] if nullable else kind
        if nullable and type(node.get("enum")) is list:
            node["enum"] = [*node["enum"], None]
        if nullable and type(node.get("anyOf")) is list:
            node["anyOf"] = [*node["anyOf"], {"type": "null"}]
        for name in _COUNTS:
            if type(count := node.get(name)) is str and count.isdecimal() and len(count) < 19:
                node[name] = int(count)
        return node

    return as_object(_rewritten(schema, edit))


def for_claude(schema: Document) -> Document:
    """Claude enforces only closed objects and no bounds. It is told the bounds in words."""

    def edit(node: Document) -> Document:
        if _is_object(node):
            node["additionalProperties"] = False
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        moved = [name for name in _BOUNDS if name in node and not (name == "minItems" and node[name] in (0, 1))]
        if moved:
            bounds = dump({name: node.pop(name) for name in moved}).decode()
            node["description"] = f"{as_text(node.get('description'))}\n\n{bounds}".lstrip()
        return node

    return as_object(_rewritten(schema, edit))


def survives_closing(schema: Document) -> bool:
    """A map, or an object of any shape, could only be empty once it is closed."""
    survives = True

    def check(node: Document) -> Document:
        nonlocal survives
        others = node.get("additionalProperties", not node.keys() & {"properties", "$ref", "anyOf", "oneOf", "allOf"})
        if _is_object(node) and others is not False and not node.get("properties"):
            survives = False
        return node

    _rewritten(schema, check)
    return survives


def suits_strict_mode(schema: Document) -> bool:
    """OpenAI enforces a schema only if every object is closed and requires all its properties."""
    suits = _is_object(schema)

    def check(node: Document) -> Document:
        nonlocal suits
        required = node.get("required")
        names = set(map(as_text, required)) if type(required) is list else set()
        is_open = node.get("additionalProperties") is not False or as_object(node.get("properties")).keys() != names
        if (_is_object(node) and is_open) or "oneOf" in node or "allOf" in node:
            suits = False
        return node

    _rewritten(schema, check)
    return suits
