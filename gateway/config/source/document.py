"""A policy's files as one tree, and the faults found in it so far."""

import hashlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeAlias

from gateway.config.faults import PolicyError, PolicyFault
from gateway.config.source.environment import expand, is_only_a_variable
from gateway.config.source.files import Stamp, decode, policy_files, read_bytes, read_text, stamp
from gateway.config.source.yaml_tree import KeyPath, YamlNode, parse

Trees: TypeAlias = dict[str, tuple[bytes, list[YamlNode]]]  # by file, each with the digest of its text

# A tree takes ten times its text's memory. That pays only for thousands of short files, which are slow to parse.
_LONGEST_KEPT = 2000


class PolicyDocument:
    def __init__(
        self,
        path: Path,
        environ: Mapping[str, str],
        named_sections: Collection[str],
        trees: Trees | None = None,
        *,
        allow_incomplete: bool = False,
    ) -> None:
        """Raises at once if a file cannot be parsed, since what it defines would be reported as missing.

        With `allow_incomplete`, `is_complete` says so instead. `trees` are those of an earlier document with no fault.
        """
        self.faults: list[PolicyFault] = []
        self.warnings: list[PolicyFault] = []
        self.other_files: dict[Path, Stamp] = {}  # that the policy names, each as it was before it was read
        self.digest = hashlib.sha256()
        self.trees: Trees = {}
        self.top: dict[str, YamlNode] = {}
        self._root = YamlNode(self.top, str(path), 0)
        self.environ = environ
        self.texts: dict[str, str] = {}  # of each policy file that could be read
        self.unreadable: list[str] = []  # files and folders
        self._named_sections = named_sections
        self._unexpanded: set[KeyPath] = set()
        try:
            files = policy_files(path, self.faults)
        except PolicyError as error:
            files, self.faults = [], list(error.faults)
            self.unreadable.append(str(path))
        self.unreadable += [fault.file for fault in self.faults]
        added = [self._add_file(Path(file), trees or {}) for file in files]
        self.is_complete = all(added) and not self.unreadable
        if not (self.is_complete or allow_incomplete):
            raise PolicyError(*self.faults)

    def close(self) -> None:
        """Frees the tree an entry at a time. All at once, a large one would hold up the event loop."""
        # The other sections may still belong to one of `trees`.
        for section in (node for name, node in self.top.items() if name in self._named_sections):
            while isinstance(section.value, dict) and section.value:
                section.value.popitem()

    def names(self, section: str) -> Collection[str]:
        node = self.top.get(section)
        return node.value.keys() if node and isinstance(node.value, dict) else []

    def read(self, path: KeyPath) -> object:
        """Plain dictionaries, lists and text, with variables filled in."""
        return self._plain(*self.locate(path))

    def read_file(self, file: Path) -> str:
        self.other_files.setdefault(file, stamp(file))
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises where a folder may not be entered)
            raise PolicyError(PolicyFault("There is no such file. Name it relative to the policy file.", str(file)))
        return read_text(file)

    def locate(self, path: KeyPath) -> tuple[YamlNode, KeyPath]:
        """The node at the path, or the nearest above it where the file uses a short form or leaves a key out."""
        node = self._root
        found: list[str | int] = []
        for part in path:
            if isinstance(part, int):
                if not isinstance(node.value, list):
                    continue  # one item, written without the list around it
                node = node.value[part]
            elif isinstance(node.value, dict) and part in node.value:
                node = node.value[part]
            else:
                break
            found.append(part)
        return node, tuple(found)

    def as_written(self, path: KeyPath) -> str:
        """For messages: a variable's name, and never its value."""
        value = self.locate(path)[0].value
        return value if isinstance(value, str) else ""

    def forget_key(self, path: KeyPath) -> None:
        """A file that spells a key out must not stay in memory."""
        node, _ = self.locate(path)
        if not is_only_a_variable(str(node.value)):
            self.trees.pop(node.file, None)

    def fault(self, path: KeyPath, message: str) -> None:
        self._note(self.faults, path, message)

    def warn(self, path: KeyPath, message: str) -> None:
        self._note(self.warnings, path, message)

    def _note(self, notes: list[PolicyFault], path: KeyPath, message: str) -> None:
        node, found = self.locate(path)
        if found not in self._unexpanded:
            notes.append(node.fault(found, message))

    def _plain(self, node: YamlNode, path: KeyPath) -> object:
        if isinstance(node.value, dict):
            plain: dict[str, object] = {}
            for name, child in node.value.items():
                value = child.value  # Most are text with no variable, and are not worth a call and a path.
                plain[name] = value if type(value) is str and "${" not in value else self._plain(child, (*path, name))
            return plain
        if isinstance(node.value, list):
            return [self._plain(child, (*path, index)) for index, child in enumerate(node.value)]
        if node.value is None:
            return None
        # A version is the same text in every environment, and `${` is common in a prompt about code.
        if path[0] == "prompts" and path[2:3] == ("versions",):
            return node.value
        try:
            return expand(node.value, self.environ)
        except ValueError as error:
            self.fault(path, str(error))
            self._unexpanded.add(path)
            return node.value

    def _add_file(self, file: Path, earlier: Trees) -> bool:
        try:
            documents = self._parse(str(file), self._read(file), earlier)
        except PolicyError as error:
            self.faults += error.faults
            return False
        for document in documents:
            if isinstance(document.value, dict):
                for name, node in document.value.items():
                    self._add_top_level(name, node)
            elif document.value:
                self.faults.append(document.fault((), "A policy file is a mapping, with keys such as `providers:`."))
                return False
        return True

    def _read(self, file: Path) -> str:
        try:
            content = read_bytes(file)
        except PolicyError:
            self.unreadable.append(str(file))
            raise
        try:
            self.texts[str(file)] = decode(content, file)
        except PolicyError:
            self.texts[str(file)] = decode(content, file, "replace")
            raise
        return self.texts[str(file)]

    def _parse(self, file: str, text: str, earlier: Trees) -> list[YamlNode]:
        self.digest.update(content := text.encode(errors="replace"))
        if len(text) > _LONGEST_KEPT:
            return parse(text, file, self.faults)
        digest = hashlib.sha256(content).digest()
        known, documents = earlier.get(file, (None, []))
        if known != digest:
            documents = parse(text, file, self.faults)
        self.trees[file] = digest, documents
        return documents

    def _add_top_level(self, name: str, node: YamlNode) -> None:
        if name not in self._named_sections:
            self._define(self.top, (name,), node)
            return
        entries = self.top.setdefault(name, YamlNode({}, node.file, node.line, node.quoted)).value
        if isinstance(node.value, dict) and isinstance(entries, dict):
            for entry_name, entry in node.value.items():
                self._define(entries, (name, entry_name), entry)
        elif node.value:
            message = "This section maps names to settings. Write `name:`, with no dash, and indent its settings."
            self.faults.append(node.fault((name,), message))

    def _define(self, mapping: dict[str, YamlNode], path: tuple[str, ...], node: YamlNode) -> None:
        name = path[-1]
        first = mapping.setdefault(name, node)
        # Each file may say which version it is written in.
        if first is not node and not (path == ("version",) and first.value == node.value):
            message = f"`{name}` is defined twice; it is also at {first.file}:{first.line}. Remove or rename one."
            self.faults.append(node.fault(path, message))
