"""The fields by which a report can be grouped or filtered, and the columns that hold them."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, Table, select, true

from gateway.ledger.db.schema import metadata, storable
from gateway.ledger.errors import BadQuery
from gateway.ledger.period import Period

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
_MAX_TAG_ROWS = 20_000
_MAX_TAG_NAMES = 20
_DAY_MS = 86_400_000


class ReportField(NamedTuple):
    """A field as the user named it, with its column. `tag` is set for a field such as `tag:team`."""

    name: str
    column: str
    tag: str | None = None

    def label(self, row: Mapping[Any, str | None]) -> str | None:
        """Return this field's value in a row."""
        value = row[self.column]
        return value if self.tag is None or value is None else orjson.loads(value).get(self.tag)

    def condition(self, table: Table, value: str | None) -> ColumnElement[bool]:
        """Return a SQL filter for one value. For a tag it is only a rough one, so check each row's `label` too."""
        column = table.c[self.column]
        if self.tag is None:
            return column == (value if self.column == "tags" else storable(value))
        if value is None:
            return true()
        return column.contains(orjson.dumps({self.tag: value}).decode()[1:-1], autoescape=True)


DAY = ReportField("day", "day")


def read_fields(names: str | Iterable[str]) -> list[ReportField]:
    """Parse a list of field names, or text such as `tenant,tag:team,day`. Raise BadQuery for an unknown one."""
    parts = names.split(",") if isinstance(names, str) else names
    fields = [read_field(name) for name in dict.fromkeys(map(str.strip, parts)) if name]
    if not fields:
        raise BadQuery(f"--by names no field. Choose from {', '.join(_NAMES)}.")
    return fields


def read_filter(values: Mapping[str, str | None]) -> dict[ReportField, str | None]:
    """Parse the field names of a filter, which maps each to its wanted value. Raise BadQuery."""
    where = {read_field(name): value for name, value in values.items()}
    if DAY in where:
        raise BadQuery("A report cannot be narrowed by day. Give that day as its period.")
    try:
        orjson.dumps(list(values.items()))
    except TypeError:
        raise BadQuery("A report can be narrowed only by valid Unicode text.") from None
    return where


def read_field(name: str) -> ReportField:
    if column := _COLUMNS.get(_OTHER_SPELLINGS.get(name, name)):
        return ReportField(name, column)
    kind, _, tag = name.partition(":")
    if kind in ("tag", "tags"):
        if not tag:
            raise BadQuery(
                f"The field {name} needs the tag's name, such as tag:team. For all tags together, give tags."
            )
        return ReportField(name, "tags", tag)
    close = difflib.get_close_matches(name.lower(), _NAMES, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise BadQuery(f"There is no field {name[:64]!r}. {hint}Choose from {', '.join(_NAMES)}.")


def tag_names(connection: Connection, period: Period, tenant: str | None) -> list[str]:
    """Return the commonest tag names in the period's latest days. Clients invent names, so the list is capped."""
    rows, (start, end) = metadata.tables["daily_tags"].c, period.bounds()
    query = select(rows.tags).where(rows.day > start - _DAY_MS, rows.day < end, rows.tags.is_not(None))
    if tenant is not None:
        query = query.where(rows.tenant == storable(tenant))
    found = connection.scalars(query.order_by(rows.day.desc()).limit(_MAX_TAG_ROWS))
    names = Counter(name for tags in sorted(set(found)) for name in orjson.loads(tags))
    return [name for name, _ in names.most_common(_MAX_TAG_NAMES)]
