"""What a report can be grouped by, or narrowed to."""

import difflib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import orjson
from sqlalchemy import ColumnElement, Table, true

from gateway.ledger.errors import BadQuery
from gateway.ledger.labels import storable

_COLUMNS = {
    "tenant": "tenant",
    "cost_center": "cost_center",
    "key": "key_name",
    "user": "end_user",
    "model": "model",
    "provider": "provider",
    "provider_model": "provider_model",
    "prompt": "prompt",
    "prompt_version": "prompt_version",
    "day": "day",
    "tags": "tags",
}
_OTHER_SPELLINGS = {"key_name": "key", "cost_centre": "cost_center"}
_NAMES = [*_COLUMNS, "tag:NAME"]


class Field(NamedTuple):
    name: str
    column: str
    tag: str | None = None

    def label(self, row: Mapping[str, str | None]) -> str | None:
        value = row[self.column]
        return value if self.tag is None or value is None else orjson.loads(value).get(self.tag)

    def condition(self, table: Table, value: str | None) -> ColumnElement[bool]:
        """For a tag this lets through more rows than match, so check their `label`."""
        column = table.c[self.column]
        if self.tag is None:
            return column == (value if self.column == "tags" else storable(value))
        if value is None:
            return true()
        return column.contains(orjson.dumps({self.tag: value}).decode()[1:-1], autoescape=True)


DAY = Field("day", "day")


def read_fields(names: str | Iterable[str]) -> list[Field]:
    """From a list, or from text such as `tenant,tag:team,day`."""
    parts = names.split(",") if isinstance(names, str) else names
    fields = [read_field(name) for name in dict.fromkeys(map(str.strip, parts)) if name]
    if not fields:
        raise BadQuery(f"--by names no field. Choose from {', '.join(_NAMES)}.")
    return fields


def read_filter(values: Mapping[str, str | None]) -> dict[Field, str | None]:
    where = {read_field(name): value for name, value in values.items()}
    if DAY in where:
        raise BadQuery("A report cannot be narrowed by day. Give that day as its period.")
    try:
        orjson.dumps(list(values.items()))
    except TypeError:
        raise BadQuery("A report can be narrowed only by valid Unicode text.") from None
    return where


def read_field(name: str) -> Field:
    if column := _COLUMNS.get(_OTHER_SPELLINGS.get(name, name)):
        return Field(name, column)
    kind, _, tag = name.partition(":")
    if kind in ("tag", "tags"):
        if not tag:
            raise BadQuery(
                f"The field {name} needs the tag's name, such as tag:team. For all tags together, give tags."
            )
        return Field(name, "tags", tag)
    close = difflib.get_close_matches(name.lower(), _NAMES, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise BadQuery(f"There is no field {name[:64]!r}. {hint}Choose from {', '.join(_NAMES)}.")
