"""A provider's export, as text or as a workbook."""

import csv
import io
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32
from zoneinfo import ZoneInfo

from openpyxl.utils.exceptions import IllegalCharacterError

from bench.fuzz.target import Target
from gateway.ledger.reconcile.table import FileError
from tests.ledger.reconcile.samples import SAMPLES, read, workbook_of

_LOCAL = "Kosten März;;\n\nDatum;Modell;Betrag\n10.03.2026;a;1.234,56 €\n;b;(0,125 €)\nSumme;;1.234,435 €\n"
_TIMES = "Time\tModel\tCost (USD)\nMar 10, 2026 1:30 PM\ta\t$1,200.50\n2026-03-11T00:00:00+05:30\ta\t1e-3\n"
_CELLS = [
    "",
    "Total",
    "0",
    "-0",
    "1e999999",
    "1E-999999",
    "9" * 40,
    "NaN",
    "inf",
    "²",
    "٣",
    "1,2,3",
    "1 000",
    "45000.5",
]
_CELLS += [
    "0001-01-01T00:00:00+14:00",
    "9999-12-31T23:59:59-14:00",
    "9999-12-31",
    "0001-01-01",
    "2026-02-30",
    '"',
    "\0",
]
_CELLS += ["253402300799", "1773100800000", "1/2/3", "31 Dec 99", "20260310", "2026-03", "2026-03-10 24:00+99:99", "-"]
_TOLD = [{}, {"timezone": ZoneInfo("Pacific/Kiritimati")}, {"date_order": "dmy", "decimal_mark": ","}]
_folder = TemporaryDirectory()


def result_of(content, told):
    try:
        export = read(Path(_folder.name), content, **told)
    except FileError as error:
        assert str(error).encode()
        return None
    assert export.first <= export.last
    for sums in export.sums.values():
        assert all(value.is_finite() and export.first <= day <= export.last for (day, _), value in sums.items())
    return export.sums


def check(data):
    number = crc32(data)
    told = _TOLD[number % len(_TOLD)]
    found = result_of(data, told)
    if not (found and data.isascii() and b"\0" not in data):
        return
    assert result_of(data.decode().encode("utf-16"), told) == found
    if number % 16 == 0:  # a workbook takes far longer to write and read
        try:
            book = workbook_of(data.decode())
        except (ValueError, csv.Error, IllegalCharacterError):
            return
        result_of(book, told)


def mutate(data, random):
    """Changes one cell or one row."""
    lines = io.StringIO(data.decode()).readlines() or [""]
    at = random.randrange(len(lines))
    cells = re.split(r"([,;\t\n])", lines[at])
    place = random.randrange(0, len(cells), 2)
    match random.randrange(5):
        case 0:
            lines.insert(random.randrange(len(lines)), lines[at])
        case 1:
            del lines[at]
        case kind:
            cut = random.randint(0, len(cells[place]))
            spliced = cells[place][:cut] + random.choice("0123456789-+:./ eTZ$€(),") + cells[place][cut + kind % 2 :]
            cells[place] = random.choice((random.choice(_CELLS), spliced))
            lines[at] = "".join(cells)
    return "".join(lines).encode()


TARGETS = {"reconcile": Target(check, [text.encode() for text in (*SAMPLES.values(), _LOCAL, _TIMES)], mutate)}
