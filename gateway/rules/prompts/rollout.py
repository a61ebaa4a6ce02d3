"""A prompt's versions, and which of them a call gets.

What changed from one version of a prompt to another.
"""

import difflib
import hashlib
import json
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Self

from gateway.model.version import GuardTolerances, VersionContent
from gateway.rules.prompts.templates import Template, compile_template

BUCKETS = 10_000
VERSION = re.compile(r"(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})")


def bucket_of(prompt: str, user: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{prompt}:{user}".encode()).digest()[:8], "big") % BUCKETS


def version_order(version: str) -> list[tuple[int, str]]:
    """Runs of digits compare as numbers, in an application's own labels too."""
    return [(int(digits or -1), rest) for digits, rest in re.findall(r"([0-9]+)|([^0-9]+)", version)]


@dataclass(frozen=True, slots=True, eq=False)
class PromptVersion:
    number: str
    content: VersionContent
    digest: str
    system: Template | None
    messages: tuple[tuple[str, Template], ...]
    defined_at: tuple[str, int] = ("", 0)  # file and line

    @classmethod
    def of(cls, number: str, content: VersionContent, defined_at: tuple[str, int] = ("", 0)) -> Self:
        system = compile_template(content.system) if content.system else None
        messages = tuple((role, compile_template(text)) for role, text in content.messages)
        return cls(number, content, content.digest(), system, messages, defined_at)


@dataclass(frozen=True, slots=True, eq=False)
class Prompt:
    name: str
    versions: Mapping[str, PromptVersion]  # the highest first
    shares: tuple[tuple[str, int], ...]  # each version's number of buckets; the last is the stable one
    pins: Mapping[tuple[str | None, str | None], str] = field(default_factory=dict)  # by (tenant, user); None: any
    guard: GuardTolerances | None = None

    @property
    def stable(self) -> str:
        return self.shares[-1][0]

    @property
    def candidates(self) -> list[str]:
        return [version for version, buckets in self.shares[:-1] if buckets]

    def assign(self, bucket: int, rolled_back: Container[str] = ()) -> str:
        for version, buckets in self.shares:
            if (bucket := bucket - buckets) < 0:
                return self.stable if version in rolled_back else version
        return self.stable

    def pinned(self, tenant: str, user: str | None) -> str | None:
        pins = self.pins
        return (user and (pins.get((tenant, user)) or pins.get((None, user)))) or pins.get((tenant, None))

    def resolve(self, wanted: str, rolled_back: Container[str] = ()) -> str | None:
        """`1.10.0`, `1.10`, `1` or `latest`. All but the first pass over what is rolled back, if they can."""
        if wanted in self.versions:
            return wanted
        matches = [version for version in self.versions if wanted == "latest" or version.startswith(f"{wanted}.")]
        sound = (version for version in matches if version not in rolled_back or version == self.stable)
        return next(sound, matches[0] if matches else None)


def diff(old_name: str, old: VersionContent, new_name: str, new: VersionContent) -> str:
    """In the unified format. Empty if nothing did."""
    return "\n".join(difflib.unified_diff(_lines(old), _lines(new), old_name, new_name, lineterm=""))


def _lines(content: VersionContent) -> list[str]:
    settings = {"model": content.model, **content.parameters, "stop": content.stop or None}
    settings |= {f"{api}.{name}": value for api, fields in content.fields.items() for name, value in fields.items()}
    lines = []
    for name in sorted(name for name, value in settings.items() if value is not None):
        lines += f"{name}: {json.dumps(settings[name], indent=2, ensure_ascii=False)}".split("\n")
    for role, text in (("system", content.system), *content.messages):
        if text:
            lines += [f"{role}:", *(f"  {line}" for line in text.split("\n"))]
    return lines
