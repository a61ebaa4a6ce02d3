"""Compiles tenants and prompts, of which there can be thousands, reusing those that a reload finds unchanged.

An entry is known by a digest of its values, with variables filled in. Only what follows from those values alone is
reused. Whatever refers to another entry, a file, a line or the time is worked out again.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast
from zoneinfo import ZoneInfo

import orjson

from gateway.config.compile.models import check_model_name
from gateway.config.compile.prompts import compile_prompt
from gateway.config.compile.tenants import compile_tenant
from gateway.config.policy import Tenant
from gateway.config.schema.prompts import PromptSection
from gateway.config.schema.tenants import TenantSection
from gateway.config.schema.validation import read_entries, validate
from gateway.config.source.document import PolicyDocument, Trees
from gateway.rules.prompts.rollout import Prompt, PromptVersion

_ONLY_FOR_COMPILING = ("limits", "user_limits", "budgets")


@dataclass(slots=True)
class CompileCache:
    """What one load leaves for the next: nothing with a warning of its own, and nothing once there is a fault.

    One fault can hide another, and whole sections.
    """

    trees: Trees = field(default_factory=dict)
    tenants: dict[bytes, Tenant] = field(default_factory=dict)  # by digest
    prompts: dict[bytes, Prompt] = field(default_factory=dict)


def compile_tenants(
    document: PolicyDocument, timezone: ZoneInfo, reusable: CompileCache
) -> Iterator[tuple[Tenant, TenantSection]]:
    """Each with what is left to check of its section: its keys, and the names that it refers to."""
    kept = {}
    for name, value in read_entries(document, "tenants"):
        digest, warnings = _digest(name, value, timezone.key), len(document.warnings)
        if tenant := reusable.tenants.get(digest):
            written = cast("dict[str, object]", value)
            value = {key: item for key, item in written.items() if key not in _ONLY_FOR_COMPILING}
        if section := validate(document, ("tenants", name), TenantSection, value):
            tenant = tenant or compile_tenant(document, name, section, timezone)
            if len(document.warnings) == warnings:
                kept[digest] = tenant
            yield tenant, section
    if not document.faults:
        reusable.tenants = kept


def compile_prompts(document: PolicyDocument, reusable: CompileCache) -> dict[str, Prompt]:
    prompts, kept = {}, {}
    for name, value in read_entries(document, "prompts"):
        digest, warnings = _digest(name, value), len(document.warnings)
        if prompt := reusable.prompts.get(digest):
            prompts[name] = kept[digest] = _revisit(document, prompt)
        elif section := validate(document, ("prompts", name), PromptSection, value):
            prompts[name] = compile_prompt(document, name, section)
            if len(document.warnings) == warnings and _follows_from_its_values(section):
                kept[digest] = prompts[name]
    if not document.faults:
        reusable.prompts = kept
    return prompts


def _follows_from_its_values(section: PromptSection) -> bool:
    """Not so with a file, with a pin that names a tenant, or with `fields`, where quotes change the meaning."""
    for version in section.versions.values():
        texts = [version.system, *(message.content for message in version.messages)]
        if version.fields or any(text and text.file for text in texts):
            return False
    return not any(pin.tenants for pin in section.pins)


def _revisit(document: PolicyDocument, prompt: Prompt) -> Prompt:
    """Its models may be gone, and its versions may have moved to other lines."""
    moved = {}
    for number, old in prompt.versions.items():
        path = ("prompts", prompt.name, "versions", number)
        if old.content.model:
            check_model_name(document, (*path, "model"), old.content.model)
        node = document.locate(path)[0]
        if (place := (node.file, node.line)) != old.defined_at:
            moved[number] = PromptVersion(number, old.content, old.digest, old.system, old.messages, place)
    return replace(prompt, versions={**prompt.versions, **moved}) if moved else prompt


def _digest(*values: object) -> bytes:
    try:
        return hashlib.sha256(orjson.dumps(values)).digest()
    except orjson.JSONEncodeError:  # a variable that is not UTF-8
        return hashlib.sha256(ascii(values).encode()).digest()
