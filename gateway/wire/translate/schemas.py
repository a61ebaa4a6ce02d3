"""Converts JSON Schema between providers' dialects. Only keywords change, never a property that is named like one."""

import re
from collections.abc import Callable
from typing import Any

from gateway.model.chat_request import JsonOutput
from gateway.wire.gemini.spelling import camel_cased
from gateway.wire.json import Document, as_object, as_objects, as_text, decode_exact, dump

_HOLDS_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_HOLDS_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINERS = ("anyOf", "oneOf", "allOf")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_BOUNDS = (*_COUNTS, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems")
_NUMBER = re.compile(r"(-?)0{0,18}((?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,100})?)")


def _rewritten(schema: Any, edit: Callable[[Document], Document]) -> Any:
    """Return a copy with `edit` applied to each subschema. References are not followed, so recursion ends."""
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
    kind = node.get("type")
    return kind == "object" or (type(kind) is list and "object" in kind) or "properties" in node


def is_combined(node: Document) -> bool:
    """Say whether a schema takes part of its shape from a reference or from `anyOf`, `oneOf` or `allOf`."""
    return "$ref" in node or any(name in node for name in _COMBINERS)


def _objects_among(branches: Any) -> int:
    return sum(_is_object(branch) or is_combined(branch) for branch in as_objects(branches))


def described(output: JsonOutput) -> Document:
    """Return the output's schema with its description inside, for APIs that have no place for one beside it."""
    schema = output.schema or {}
    if not output.description:
        return schema
    return schema | {"description": f"{output.description}\n\n{as_text(schema.get('description'))}".rstrip()}


def of_tool(schema: Document) -> Document:
    """Declare a tool's arguments as an object, which every provider demands even where there are none."""
    return schema if "type" in schema else {"type": "object", "properties": {}, **schema}


def from_openapi(schema: Document) -> Document:
    """Convert the OpenAPI dialect of Gemini's `parameters` and `responseSchema` to JSON Schema."""

    def edit(node: Document) -> Document:
        node = {f"${name}" if name in ("ref", "defs") else name: value for name, value in camel_cased(node).items()}
        node.pop("propertyOrdering", None)
        if "$ref" in node:
            node["$ref"] = as_text(node["$ref"]).replace("#/defs/", "#/$defs/")
        nullable, kind = node.pop("nullable", False), as_text(node.pop("type", None)).lower()
        if kind not in ("", "type_unspecified"):
            node["type"] = [kind, "null"] if nullable else kind
        if node.get("format") == "enum":
            del node["format"]
        if kind in ("integer", "number") and type(node.get("enum")) is list:
            node["enum"] = list(map(_unquoted, node["enum"]))
        if nullable and type(node.get("enum")) is list:
            node["enum"] = [*node["enum"], None]
        if nullable and type(node.get("anyOf")) is list:
            node["anyOf"] = [*node["anyOf"], {"type": "null"}]
        for name in _COUNTS:
            if type(count := node.get(name)) is str and count.isdecimal() and len(count) < 19:
                node[name] = int(count)
        return node

    return as_object(_rewritten(schema, edit))


def _unquoted(value: Any) -> Any:
    """Return a quoted number as a number. Google's enums are lists of strings, whatever their type."""
    number = _NUMBER.fullmatch(value) if type(value) is str else None
    return decode_exact(number[1] + number[2]) if number else value


def for_claude(schema: Document) -> Document:
    """Close every object and move bounds into descriptions, since Claude enforces no other kind of schema."""

    def edit(node: Document) -> Document:
        if _is_object(node) and is_combined(node) and not node.get("properties"):
            # Its branches name the properties, and closing it would forbid them all.
            node = {name: node[name] for name in node if name not in ("type", "properties", "additionalProperties")}
        elif _is_object(node):
            node["additionalProperties"] = False
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        moved = [name for name in _BOUNDS if name in node and not (name == "minItems" and node[name] in (0, 1))]
        if moved:
            bounds = dump({name: node.pop(name) for name in moved}).decode()
            node["description"] = f"{as_text(node.get('description'))}\n\n{bounds}".lstrip()
        return node

    return as_object(_rewritten(schema, edit))


def _holds_everywhere(schema: Document, test: Callable[[Document], bool]) -> bool:
    results = []

    def note(node: Document) -> Document:
        results.append(test(node))
        return node

    _rewritten(schema, note)
    return all(results)


def survives_closing(schema: Document) -> bool:
    """Say whether a schema still means the same with `additionalProperties: false` on every object.

    A map could then only be empty, and objects that describe one value together would forbid each other's properties.
    """

    def survives(node: Document) -> bool:
        if node.get("properties"):
            return "$ref" not in node and not any(_objects_among(node.get(name)) for name in _COMBINERS)
        takes_others = node.get("additionalProperties", "properties" not in node and not is_combined(node))
        return not (_is_object(node) and takes_others is not False) and _objects_among(node.get("allOf")) < 2

    return _holds_everywhere(schema, survives)


def suits_strict_mode(schema: Document) -> bool:
    """Say whether OpenAI can enforce a schema: every object must be closed and require all its properties."""

    def suits(node: Document) -> bool:
        required = node.get("required")
        names = set(map(as_text, required)) if type(required) is list else set()
        is_open = node.get("additionalProperties") is not False or as_object(node.get("properties")).keys() != names
        return not ((_is_object(node) and is_open) or "oneOf" in node or "allOf" in node)

    return _is_object(schema) and _holds_everywhere(schema, suits)
