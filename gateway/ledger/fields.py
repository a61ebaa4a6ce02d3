"""What a report can be grouped by."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import orjson
from sqlalchemy import ColumnElement, Integer, literal_column

from gateway.ledger.errors import LedgerError
from gateway.ledger.schema import spend

_COLUMNS = {
    "tenant": spend.c.tenant,
    "cost_center": spend.c.cost_center,
    "key": spend.c.key_name,
    "user": spend.c.end_user,
    "model": spend.c.model,
    "provider": spend.c.provider,
    "provider_model": spend.c.provider_model,
    "prompt": spend.c.prompt,
    "prompt_version": spend.c.prompt_version,
}
_OTHER_SPELLINGS = {"key_name": "key", "cost_centre": "cost_center"}
_NAMES = [*_COLUMNS, "day", "tag:NAME"]

# Every zone's midnight falls on a quarter of an hour, so the database needs to know nothing about zones.
_QUARTER_HOUR_MS = 900_000
_QUARTER_HOUR = spend.c.started_at // literal_column(str(_QUARTER_HOUR_MS), Integer)


@dataclass(frozen=True, slots=True)
class Field:
    """The database groups by `expression`; `label` names each of those groups, and may give several the same name."""

    name: str
    expression: ColumnElement[Any]
    label: Callable[[Any], str | None] = lambda value: value


def read_fields(text: str, timezone: ZoneInfo) -> list[Field]:
    """From a list such as `tenant,tag:team,day`."""
    names = dict.fromkeys(name for part in text.split(",") if (name := part.strip()))
    if not names:
        raise LedgerError(f"--by names no field. Choose from {', '.join(_NAMES)}.")
    return [_field(name, timezone) for name in names]


def _field(name: str, timezone: ZoneInfo) -> Field:
    if (column := _COLUMNS.get(_OTHER_SPELLINGS.get(name, name))) is not None:
        return Field(name, column)
    if name == "day":
        return Field(name, _QUARTER_HOUR, lambda quarter: _day(quarter, timezone))
    kind, _, tag = name.partition(":")
    if kind in ("tag", "tags"):
        if not tag:
            raise LedgerError(f"--by {name} needs the tag's name, such as tag:team.")
        return Field(name, spend.c.tags, lambda tags: orjson.loads(tags).get(tag) if tags else None)
    close = difflib.get_close_matches(name.lower(), _NAMES, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise LedgerError(f"--by has no field {name!r}. {hint}Choose from {', '.join(_NAMES)}.")


@lru_cache(maxsize=4096)
def _day(quarter: int, timezone: ZoneInfo) -> str:
    return datetime.fromtimestamp(quarter * _QUARTER_HOUR_MS // 1000, timezone).date().isoformat()
