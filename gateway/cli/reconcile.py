"""`gateway reconcile`: compare a provider's export with the ledger."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo, available_timezones

import typer

from gateway.cli.common import (
    DEFAULT_DATA_DIR,
    DEFAULT_POLICIES,
    DataDir,
    LedgerUrl,
    Policies,
    exit_on_error,
    fail,
    option,
    show,
)

PROGRESS_INTERVAL = 2.0


File = Annotated[Path, typer.Argument(metavar="FILE", help="A usage or cost export, or a date, model, cost sheet.")]
Providers = Annotated[list[str] | None, option("provider", "Compare only this provider's calls; repeatable.", "NAME")]
OutputFormat = Annotated[Literal["table", "csv", "json"], option("format", "How to print the comparison.")]
# These variables start with GATEWAY_FILE_, so that nobody takes them for the policy's settings.
Timezone = Annotated[str | None, option("timezone", "Of the file's days; UTC if absent.", "ZONE", "FILE_TIMEZONE")]
Currency = Annotated[str | None, option("currency", "Of the file, if it does not say.", "CODE", "FILE_CURRENCY")]
Rate = Annotated[str | None, option("rate", "What one unit of the file's currency costs in the ledger's.", "NUMBER")]
Order = Annotated[Literal["dmy", "mdy"] | None, option("date-order", "Whether 03/04/2026 has the day or month first.")]
Mark = Annotated[Literal["point", "comma"] | None, option("decimal", "The file's decimal mark.")]
Sheet = Annotated[str | None, option("sheet", "The workbook's sheet, if several hold figures.", "NAME")]
Encoding = Annotated[str, option("encoding", "Of a CSV file, such as cp1252 or utf-16.", "NAME", "FILE_ENCODING")]


def reconcile(
    file: File,
    providers: Providers = None,
    output_format: OutputFormat = "table",
    timezone: Timezone = None,
    currency: Currency = None,
    rate: Rate = None,
    date_order: Order = None,
    decimal: Mark = None,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
    policies: Policies = DEFAULT_POLICIES,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    ledger_url: LedgerUrl = None,
) -> None:
    """Compare a provider's export, as CSV or xlsx, with the ledger by day and model."""
    from gateway.config.loader import load_report_settings
    from gateway.ledger.reconcile import formats
    from gateway.ledger.reconcile.comparison import ProviderChoice
    from gateway.ledger.reconcile.exports.read import ExportOptions
    from gateway.ledger.reconcile.exports.table import ExportError
    from gateway.ledger.reconcile.run import reconcile_file
    from gateway.model.secret import Secret

    mark = {"point": ".", "comma": ",", None: None}[decimal]
    options = ExportOptions(
        _parse_timezone(timezone),
        date_order,
        mark,
        _parse_currency(currency),
        _parse_rate(rate),
        sheet,
        _check_encoding(encoding),
    )
    with exit_on_error():
        settings = load_report_settings(policies)
        if ledger_url:
            settings = replace(settings, ledger=Secret(ledger_url))
        choice = ProviderChoice(providers or (), _provider_names(policies))
        try:
            with _showing_progress() as set_status:
                result = reconcile_file(file, options, choice, settings, data_dir, datetime.now(UTC), set_status)
        except ExportError as error:
            fail(f"{file}: {error}")
    show(formats.render(result, output_format), as_file=output_format != "table")
    if output_format != "table":
        typer.echo(formats.notes_of(result), err=True)


@contextmanager
def _showing_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that sets the status, and print the latest status at intervals, so short work stays silent.

    A thread does the printing, because loading a workbook or running a query can block for a long time.
    """
    statuses, done = ["Opening the file"], threading.Event()

    def report() -> None:
        while not done.wait(PROGRESS_INTERVAL):
            typer.echo(f"{statuses[-1]} ...", err=True)

    thread = threading.Thread(target=report, name="progress", daemon=True)
    thread.start()
    try:
        yield statuses.append
    finally:
        done.set()
        thread.join(PROGRESS_INTERVAL)


def _provider_names(policies: Path) -> list[str]:
    """Return the names of the policy's providers without loading their settings, so that no API key is needed."""
    from gateway.config.schema.settings import NAMED_SECTIONS
    from gateway.config.source.document import PolicyDocument

    return list(PolicyDocument(policies, os.environ, NAMED_SECTIONS).names("providers"))


def _parse_timezone(name: str | None) -> ZoneInfo | None:
    if name is None:
        return None
    key = next((key for key in available_timezones() if key.casefold() == name.casefold()), None)
    return ZoneInfo(key or fail(f"--timezone {name!r} is not a time zone. Give one such as UTC or Asia/Kolkata."))


def _parse_currency(code: str | None) -> str | None:
    if code and not re.fullmatch("[A-Za-z]{3}", code):
        fail(f"--currency {code!r} is not a currency's code. Give one such as USD or EUR.")
    return code.upper() if code else None


def _parse_rate(text: str | None) -> Decimal | None:
    if text and not (re.fullmatch(r"\d{1,12}(\.\d{1,18})?", text) and Decimal(text)):
        fail(f"--rate {text!r} is not a rate. Give a number above zero with a decimal point, such as 1.08.")
    return Decimal(text) if text else None


def _check_encoding(name: str) -> str:
    try:
        b" ".decode(name, "replace")  # Unlike `codecs.lookup`, this also refuses codecs that give no text, such as hex.
    except (LookupError, ValueError):
        fail(f"--encoding {name!r} is not an encoding. Give one such as utf-8, utf-16 or cp1252.")
    return name
