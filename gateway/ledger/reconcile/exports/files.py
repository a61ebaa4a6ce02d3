"""Opens a file by what it holds, whatever its name says.

CSV in whichever encoding and with whichever separator it was saved.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from gateway.ledger.errors import cause_of
from gateway.ledger.reconcile.exports.table import (
    EXPORT_LESS,
    MAX_COLUMNS,
    MAX_FILE_BYTES,
    MAX_ROWS,
    MEGABYTE,
    Cell,
    ExportError,
    ExportTable,
    SheetRow,
    clean,
    too_many_rows,
)

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "It is an old .xls workbook, or has a password. Save it as xlsx without one, or as CSV.",
    b"%PDF": "It is a PDF. Export the usage or cost page as CSV instead.",
    b"\x1f\x8b": "It is packed with gzip. Unpack it first.",
}


def open_tables(path: Path, notes: list[str]) -> list[ExportTable]:
    content = _read(path)
    for start, message in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise ExportError(message)
    if content.startswith(b"PK\x03\x04"):
        from gateway.ledger.reconcile.exports.workbook import workbook_tables

        return workbook_tables(content)
    return text_tables(content, notes)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ExportError(f"{cause_of(error)}. Name the CSV or xlsx file that holds the provider's figures.") from None
    if len(content) > MAX_FILE_BYTES:
        raise ExportError(f"It is larger than {MAX_FILE_BYTES // MEGABYTE} MB, which is the limit. {EXPORT_LESS}")
    if not content.strip():
        raise ExportError("It is empty. Export it again.")
    return content


_SEPARATORS = ",;\t|"
_LONGEST_LINE = 100_000
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def text_tables(content: bytes, notes: list[str]) -> list[ExportTable]:
    """One reading for each separator. The right one is that in which a header is found."""
    text = _decode(content, notes)
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise too_many_rows()
    if re.match(r"\s*(\{|\[\s*\{|<[!?a-z])", text, re.IGNORECASE):
        raise ExportError(
            "It holds JSON, HTML or XML rather than a table. Export it as CSV, or save it as CSV or xlsx."
        )
    declared = _SEPARATOR_LINE.match(text)
    utf8 = text.encode()
    return [ExportTable(_rows(utf8, mark), separator=mark) for mark in (declared[1] if declared else _SEPARATORS)]


def _decode(content: bytes, notes: list[str]) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    start = content[:200]
    if encoding is None and start.count(0) > len(start) // 3:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        if encoding or b"\0" in start:
            raise ExportError("It is neither text nor a workbook, or it is damaged. Save it as CSV or xlsx.") from None
    notes.append("The file is not UTF-8, so it is read as Windows-1252. If names look wrong, save it as CSV UTF-8.")
    return content.decode("cp1252", "replace")


def _rows(utf8: bytes, separator: str) -> Iterator[SheetRow]:
    number = 0
    try:
        for number, texts in enumerate(csv.reader(_lines(utf8), delimiter=separator, skipinitialspace=True), 1):
            if any("\n" in text for text in texts):
                _refuse_swallowed_rows(number, texts, separator)
            cells: list[Cell] = [clean(text) for text in texts[:MAX_COLUMNS]]
            if any(cells):
                yield SheetRow(number, cells)
    except csv.Error as error:
        raise ExportError(f"Row {number + 1} is not CSV: {error}. Look there for a quote that is not closed.") from None


def _refuse_swallowed_rows(number: int, texts: list[str], separator: str) -> None:
    """A quote that is never closed turns the rows below it into one cell, which may be in a column nobody reads."""
    for text in texts:
        if any(line.count(separator) >= max(2, len(texts) - 1) for line in text.splitlines()[1:] if _has_digit(line)):
            raise ExportError(f"Row {number} has a quote that is not closed, and takes in the rows below it. Close it.")


def _has_digit(line: str) -> bool:
    return any(map(str.isdigit, line))


def _lines(utf8: bytes) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(utf8), "utf-8")
    while line := stream.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise ExportError(f"It has a line of {_LONGEST_LINE:,} characters or more. Export it again as CSV.")
        yield line
