"""YAML text to a tree that keeps line numbers.

Every scalar stays text, and the schema decides what it means. So `0.10` is never a float, `no` is never false and
`010` is never eight.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, TypeAlias

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from gateway.config.faults import Fault, PolicyError, is_words
from gateway.config.source.syntax import explain_syntax_error, find_stray_character

KeyPath: TypeAlias = tuple[str | int, ...]

MAX_DEPTH = 32
MAX_VALUES = 1_000_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"~", "null", "Null", "NULL"})
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|timestamp|seq|map)")
_VERSION_OR_PERCENTILE = re.compile(r"v?[0-9]{1,9}(\.[0-9]{1,9}){0,3}|p[0-9]{2}")
_JOINED_PAIR = re.compile(r"([\w-]{1,24})[:=].")


@dataclass(slots=True)  # A frozen one takes four times as long to make, and a large policy has a million.
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    file: str
    line: int  # in a mapping, the line of the key
    quoted: bool = False  # or a block of text

    def fault(self, path: KeyPath, message: str) -> Fault:
        # The first two parts are a section and an entry, whose name can be anything.
        shown = (*path[:2], *takewhile(lambda part: isinstance(part, int) or _may_be_shown(part), path[2:]))
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in shown)
        return Fault(message, self.file, self.line, key.removeprefix("."))


def parse(text: str, file: str, faults: list[Fault]) -> list[Node]:
    """One node for each document. Raises for a fault that hides the rest of the file, and collects the others."""
    if fault := find_stray_character(text, file):
        raise PolicyError(fault)
    try:
        return list(_TreeBuilder(text, file, faults).documents())
    except yaml.MarkedYAMLError as error:
        fault = explain_syntax_error(error, text, file)
    # Raised out here so that the parser's error, which quotes the file, is not attached as the context.
    raise PolicyError(fault)


class _TreeBuilder:
    """A large policy has half a million events, so each passes through as few calls as it can."""

    def __init__(self, text: str, file: str, faults: list[Fault]) -> None:
        self._events: Iterator[Any] = iter(_LOADER(text).get_event, None)
        self._file = file
        self._faults = faults
        self._anchors: dict[str, tuple[Node, int]] = {}  # each with the number of values that it stands for
        self._values = 0
        self._path: list[str | int] = []  # of the node that is being built

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, _line(event))

    def _node(self, event: Any, line: int) -> Node:
        kind = type(event)
        if kind is AliasEvent:
            original = self._alias(event)
            return Node(original.value, original.file, line, original.quoted)
        if len(self._path) > MAX_DEPTH:
            raise self._error(event, f"This is nested more than {MAX_DEPTH} deep. Check the brackets.")
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self._error(event, "YAML tags are not supported. Put a value that starts with `!` in quotes.")
        values_before = self._values
        self._values += 1
        if kind is not ScalarEvent:
            node = Node(self._mapping() if kind is MappingStartEvent else self._list(), self._file, line)
        elif event.style:
            node = Node(event.value, self._file, line, quoted=True)
        else:
            node = Node(None if event.value in _NULLS else event.value, self._file, line)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values_before
        return node

    def _alias(self, event: AliasEvent) -> Node:
        if event.anchor not in self._anchors:
            message = "This alias has no `&anchor` above it in this file. Put a value that starts with `*` in quotes."
            raise self._error(event, message)
        node, size = self._anchors[event.anchor]
        self._values += size
        if self._values > MAX_VALUES:
            raise self._error(event, f"The aliases expand to more than {MAX_VALUES:,} values. Nest fewer of them.")
        return node

    def _list(self) -> list[Node]:
        items: list[Node] = []
        for event in self._events:
            if type(event) is SequenceEndEvent:
                break
            self._path.append(len(items))
            items.append(self._node(event, event.start_mark.line + 1))
            self._path.pop()
        return items

    def _mapping(self) -> dict[str, Node]:
        own: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        events, path = self._events, self._path
        for key in events:
            if (kind := type(key)) is MappingEndEvent:
                break
            if kind is not ScalarEvent:
                message = "A key must be plain text. Put a name that starts with `*`, `[` or `{` in quotes."
                raise self._error(key, message)
            name = key.value
            path.append(name)
            node = self._node(next(events), key.start_mark.line + 1)
            path.pop()
            if name == "<<":
                inherited = self._merged(node, tuple(path)) | inherited
            elif node.value == "" and name[:1].isdecimal() and _rejoin_number(own, name, node.line):
                continue
            elif node.value == "" and (pair := _JOINED_PAIR.match(name)):
                self._faults.append(node.fault((*path, pair[1]), "Put a colon and a space between key and value."))
            elif name in own:
                message = f"This is defined twice; it is also on line {own[name].line}. Remove or rename one."
                self._faults.append(node.fault((*path, name), message))
            else:
                own[name] = node
        return inherited | own if inherited else own

    def _merged(self, node: Node, path: KeyPath) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in node.value if isinstance(node.value, list) else [node]:
            if isinstance(source.value, dict):
                merged = source.value | merged
            else:
                self._faults.append(node.fault(path, "`<<` takes a mapping. Write `<<: *anchor`."))
        return merged

    def _error(self, event: yaml.Event, message: str) -> PolicyError:
        return PolicyError(Fault(message, self._file, _line(event)))


def _may_be_shown(name: str) -> bool:
    return is_words(name) or _VERSION_OR_PERCENTILE.fullmatch(name) is not None


def _rejoin_number(mapping: dict[str, Node], digits: str, line: int) -> bool:
    """YAML reads `{tpm: 200,000}` as `tpm: 200` and a key `000`."""
    if not mapping:
        return False
    name, last = next(reversed(mapping.items()))
    if last.line != line or not isinstance(last.value, str) or not re.fullmatch(r"[\d,]+", last.value):
        return False
    mapping[name] = replace(last, value=f"{last.value},{digits}")
    return True


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
