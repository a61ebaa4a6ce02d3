"""What a CSV file and a worksheet have in common, and the limits on both."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gateway.ledger.errors import LedgerError

MEGABYTE = 2**20
MAX_FILE_BYTES = 100 * MEGABYTE
MAX_UNPACKED_BYTES = 200 * MEGABYTE
MAX_ROWS = 500_000
MAX_COLUMNS = 256
MAX_CELL_LENGTH = 1000
EXPORT_LESS = "Export fewer days, or by day instead of by hour or minute."

_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


class ExportError(LedgerError):
    """The file cannot be read without guessing. The message gives the place, the cause and the fix."""


class NumberCell(NamedTuple):
    value: Decimal
    currency: str | None = None  # the sign or code that stood beside it


Cell: TypeAlias = str | NumberCell | datetime  # an empty cell is ""


class SheetRow(NamedTuple):
    number: int  # as a spreadsheet shows it
    cells: list[Cell]

    def cell(self, column: int | None) -> Cell:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass(frozen=True, slots=True)
class ExportTable:
    rows: Iterator[SheetRow]  # those that are not empty
    sheet: str | None = None
    separator: str | None = None


@lru_cache(maxsize=4096)
def clean(text: str) -> str:
    """Makes full-width digits and no-break spaces plain, and drops what a person cannot see."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text[:MAX_CELL_LENGTH])).split())


def text_of(cell: Cell) -> str:
    return str(cell.value if isinstance(cell, NumberCell) else cell)


def quoted(cell: Cell) -> str:
    text = text_of(cell)
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


def rows_named(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"{'Row' if len(numbers) == 1 else 'Rows'} {', '.join(map(str, numbers[:5]))}{more}"


def too_many_rows() -> ExportError:
    return ExportError(f"It has more than {MAX_ROWS:,} rows, which is the limit. {EXPORT_LESS}")
