"""Generates the JSON Schema that editors use. `python -m gateway.config.schema.json_schema` prints it."""

import json

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gateway.config.schema.settings import NAMED_SECTIONS, SettingsSection

SCHEMA_FILE = "policy.schema.json"


class _EditorSchemaGenerator(GenerateJsonSchema):
    """Leaves out titles, `null`, and defaults, which would show in their compiled form (`10` for `10s`)."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def json_schema_text() -> str:
    # No section is required, since a file may be one of several in a folder.
    sections = {name: dict.__class_getitem__((str, entry)) for name, entry in NAMED_SECTIONS.items()}
    # This is a subclass of the top-level settings, with one more optional key for each section.
    policy = type("Gateway policy", (SettingsSection,), {"__annotations__": sections, **dict.fromkeys(sections)})
    schema = TypeAdapter(policy).json_schema(schema_generator=_EditorSchemaGenerator)
    return json.dumps({"$schema": _EditorSchemaGenerator.schema_dialect, **schema}, indent=2) + "\n"


if __name__ == "__main__":
    print(json_schema_text(), end="")
