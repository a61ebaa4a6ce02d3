"""Opens a file by what it holds, whatever its name says."""

from pathlib import Path

from gateway.ledger.errors import cause_of
from gateway.ledger.reconcile.table import EXPORT_LESS, MAX_FILE_BYTES, MEGABYTE, FileError, Table
from gateway.ledger.reconcile.text_file import text_tables

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "It is an old .xls workbook, or has a password. Save it as xlsx without one, or as CSV.",
    b"%PDF": "It is a PDF. Export the usage or cost page as CSV instead.",
    b"\x1f\x8b": "It is packed with gzip. Unpack it first.",
}


def open_tables(path: Path, notes: list[str]) -> list[Table]:
    content = _read(path)
    for start, message in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise FileError(message)
    if content.startswith(b"PK\x03\x04"):
        from gateway.ledger.reconcile.workbook import workbook_tables  # openpyxl is slow to import

        return workbook_tables(content)
    return text_tables(content, notes)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"{cause_of(error)}. Name the CSV or xlsx file that holds the provider's figures.") from None
    if len(content) > MAX_FILE_BYTES:
        raise FileError(f"It is larger than {MAX_FILE_BYTES // MEGABYTE} MB, which is the limit. {EXPORT_LESS}")
    if not content.strip():
        raise FileError("It is empty. Export it again.")
    return content
