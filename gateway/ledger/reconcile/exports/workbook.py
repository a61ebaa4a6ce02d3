"""Reads the sheets of an xlsx file, with limits that keep a zip bomb from exhausting memory."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from openpyxl import load_workbook

from gateway.ledger.reconcile.exports import table
from gateway.ledger.reconcile.exports.currencies import currency_in_number_format
from gateway.ledger.reconcile.exports.table import MEGABYTE, Cell, ExportError, ExportTable, NumberCell, SheetRow

MAX_UNPACKED_BYTES = 200 * MEGABYTE
_MAX_PARTS = 1000
_MAX_SMALL_PARTS_BYTES = 10 * MEGABYTE  # styles and the like, which are parsed whole into far larger trees
_MAX_PACKING_RATIO = 200  # A real sheet compresses by a factor of 5 to 30.
_LAST_SPREADSHEET_ROW = 2**20


def workbook_tables(content: bytes) -> list[ExportTable]:
    """Return a table for each visible sheet. Hidden and filtered rows are included."""
    with _reporting_damage(), warnings.catch_warnings(action="ignore"):
        book = load_workbook(_unpacked(content), read_only=True, data_only=True, keep_links=False)
        visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        return [ExportTable(_rows(sheet), sheet=sheet.title) for sheet in visible]


def _unpacked(content: bytes) -> io.BytesIO:
    """Return an uncompressed copy of the archive. It is read in chunks, so no member can exceed its stated size."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy, "w") as target:
        _check_sizes(source.infolist())
        for part in source.infolist():
            rows = 0
            with source.open(part) as packed, target.open(part.filename, "w") as plain:
                while chunk := packed.read(MEGABYTE):
                    plain.write(chunk)
                    rows += chunk.count(b"</row>")
            table.check_row_count(rows)
    return copy


def _check_sizes(parts: list[zipfile.ZipInfo]) -> None:
    if not any(part.filename == "[Content_Types].xml" for part in parts):
        raise ExportError("It is a zip archive but not an xlsx workbook. Unpack it, or save it as CSV or xlsx.")
    if (size := sum(part.file_size for part in parts)) > MAX_UNPACKED_BYTES:
        limit = MAX_UNPACKED_BYTES // MEGABYTE
        raise ExportError(f"It unpacks to {size // MEGABYTE:,} MB, and the limit is {limit} MB. {table.EXPORT_LESS}")
    small = (part for part in parts if part.filename.endswith(("styles.xml", "workbook.xml", ".rels", "Types].xml")))
    if (
        len(parts) > _MAX_PARTS
        or sum(part.file_size for part in small) > _MAX_SMALL_PARTS_BYTES
        or size > MEGABYTE + _MAX_PACKING_RATIO * sum(part.compress_size for part in parts)
        or any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts)
    ):
        raise ExportError("It unpacks to far more than a workbook of its size should. Save the one sheet as CSV.")


def _rows(sheet: Any) -> Iterator[SheetRow]:
    # Some programs state a smaller range than they fill, and the rows outside it would be lost.
    sheet.reset_dimensions()
    with _reporting_damage():
        for number, cells in enumerate(sheet.iter_rows(), 1):
            table.check_row_count(number, _LAST_SPREADSHEET_ROW)  # Empty rows count here.
            values = [_cell(cell) for cell in cells[: table.MAX_COLUMNS]]
            if any(values):
                yield SheetRow(number, values)


def _cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if type(value) in (int, float):
        # A spreadsheet keeps 15 digits. Any beyond them are noise from binary fractions.
        return NumberCell(Decimal(f"{value:.15g}"), currency_in_number_format(cell.number_format))
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    return table.clean(str(value))


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip, XML and number parsers raise
        cause = table.clean(str(error))[:120] or type(error).__name__
        raise ExportError(f"The workbook is damaged or not xlsx ({cause}). Save it again as xlsx or CSV.") from None
