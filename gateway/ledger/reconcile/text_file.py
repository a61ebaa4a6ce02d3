"""CSV in whichever encoding and with whichever separator it was saved."""

import codecs
import csv
import io
import re
from collections.abc import Iterator

from gateway.ledger.reconcile.table import MAX_COLUMNS, MAX_ROWS, Cell, FileError, Row, Table, clean, too_many_rows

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


def text_tables(content: bytes, notes: list[str]) -> list[Table]:
    """One reading for each separator. The right one is that in which a header is found."""
    text = _decode(content, notes)
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS:
        raise too_many_rows()
    if re.match(r"\s*(\{|\[\s*\{|<[!?a-z])", text, re.IGNORECASE):
        raise FileError("It holds JSON, HTML or XML rather than a table. Export it as CSV, or save it as CSV or xlsx.")
    declared = _SEPARATOR_LINE.match(text)
    utf8 = text.encode()
    return [Table(_rows(utf8, mark), separator=mark) for mark in (declared[1] if declared else _SEPARATORS)]


def _decode(content: bytes, notes: list[str]) -> str:
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    start = content[:200]
    if encoding is None and start.count(0) > len(start) // 3:
        encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    try:
        return content.decode(encoding or "utf-8-sig")
    except UnicodeDecodeError:
        if encoding or b"\0" in start:
            raise FileError("It is neither text nor a workbook, or it is damaged. Save it as CSV or xlsx.") from None
    notes.append("The file is not UTF-8, so it is read as Windows-1252. If names look wrong, save it as CSV UTF-8.")
    return content.decode("cp1252", "replace")


def _rows(utf8: bytes, separator: str) -> Iterator[Row]:
    number = 0
    try:
        for number, texts in enumerate(csv.reader(_lines(utf8), delimiter=separator, skipinitialspace=True), 1):
            if any("\n" in text for text in texts):
                _refuse_swallowed_rows(number, texts, separator)
            cells: list[Cell] = [clean(text) for text in texts[:MAX_COLUMNS]]
            if any(cells):
                yield Row(number, cells)
    except csv.Error as error:
        raise FileError(f"Row {number + 1} is not CSV: {error}. Look there for a quote that is not closed.") from None


def _refuse_swallowed_rows(number: int, texts: list[str], separator: str) -> None:
    """A quote that is never closed turns the rows below it into one cell, which may be in a column nobody reads."""
    for text in texts:
        if any(line.count(separator) >= max(2, len(texts) - 1) for line in text.splitlines()[1:] if _has_digit(line)):
            raise FileError(f"Row {number} has a quote that is not closed, and takes in the rows below it. Close it.")


def _has_digit(line: str) -> bool:
    return any(map(str.isdigit, line))


def _lines(utf8: bytes) -> Iterator[str]:
    stream = io.TextIOWrapper(io.BytesIO(utf8), "utf-8")
    while line := stream.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise FileError(f"It has a line of {_LONGEST_LINE:,} characters or more. Export it again as CSV.")
        yield line
