"""Compiles one version of a prompt."""

from pathlib import Path
from typing import Any

import orjson

from gateway.config.compile.models import check_model_name, compile_stops
from gateway.config.faults import Fault, PolicyError
from gateway.config.schema.prompts import TextSection, VersionSection
from gateway.config.schema.section import given
from gateway.config.source.document import Document
from gateway.config.source.tree import KeyPath, Node
from gateway.model.version import Content
from gateway.rules.rollout import Version
from gateway.rules.templates import BadTemplate, compile_template

# What the version's other keys set, and what decides the shape of the reply that the caller waits for.
_RESERVED_FIELDS = {
    *("model", "messages", "input", "contents", "system", "instructions", "systeminstruction", "system_instruction"),
    *("stream", "stream_options", "background", "stop", "stop_sequences", "user", "previous_response_id", "gateway"),
}


def compile_version(document: Document, path: KeyPath, section: VersionSection) -> Version:
    if section.model:
        check_model_name(document, (*path, "model"), section.model)
    content = Content(
        system=_text(document, (*path, "system"), section.system) if section.system else None,
        messages=tuple(
            (message.role, _text(document, (*path, "messages", index, "content"), message.content))
            for index, message in enumerate(section.messages)
        ),
        model=section.model,
        parameters=given(section.parameters),
        fields={api: _fields(document, (*path, "fields", api)) for api, some in given(section.fields).items() if some},
        stop=compile_stops(document, (*path, "stop"), section.stop),
    )
    node = document.locate(path)[0]
    return Version.of(str(path[-1]), content, (node.file, node.line))


def _text(document: Document, path: KeyPath, section: TextSection) -> str:
    """Empty after a fault."""
    if (section.text is None) == (section.file is None):
        document.fault(path, "Write the text itself, or {file: NAME}.")
        return ""
    file = Path(document.locate(path)[0].file).parent / section.file if section.file else None
    try:
        # Whether an editor ends the file with a line break must not make it another version.
        text = document.read_file(file).rstrip("\n") if file else section.text or ""
        compile_template(text)
    except PolicyError as error:
        document.fault(path, str(error))
        return ""
    except BadTemplate as error:
        if file:
            node, found = document.locate(path)
            document.faults.append(Fault(str(error), str(file), error.line, node.fault(found, "").key))
        else:
            document.fault(path, f"In line {error.line} of this text: {error}")
        return ""
    if not text.strip():
        document.fault(path, "This text is empty. Write it, or remove the key.")
    return text


def _fields(document: Document, path: KeyPath) -> dict[str, Any]:
    fields: dict[str, Any] = _as_json(document.locate(path)[0])
    for name in fields:
        if name.casefold() in _RESERVED_FIELDS:
            message = "This field cannot be set here. Use the version's own keys, or leave it to the caller."
            document.fault((*path, name), message)
    return fields


def _as_json(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {name: _as_json(child) for name, child in node.value.items()}
    if isinstance(node.value, list):
        return [_as_json(child) for child in node.value]
    if node.value is None or node.quoted:
        return node.value
    try:
        return orjson.loads(node.value.lower() if node.value in ("True", "False") else node.value)
    except orjson.JSONDecodeError:
        return node.value
