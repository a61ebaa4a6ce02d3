"""Runs a reconciliation: reads the export, reads the same days from the ledger, and compares them."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

from gateway.config.loader import ReportSettings
from gateway.ledger.db.database import currency_of
from gateway.ledger.offline import REPORT_TIMEOUT, catch_up_journals, open_existing_ledger
from gateway.ledger.period import Period, to_milliseconds
from gateway.ledger.reconcile.booked import read_booked
from gateway.ledger.reconcile.comparison import ProviderChoice, Reconciliation, compare, select_providers
from gateway.ledger.reconcile.exports.currencies import resolve_currency
from gateway.ledger.reconcile.exports.read import ExportOptions, ProviderExport, read_export
from gateway.ledger.reconcile.exports.table import ExportError
from gateway.ledger.reports.completeness import check_completeness


def reconcile_file(
    path: Path,
    options: ExportOptions,
    providers: ProviderChoice,
    settings: ReportSettings,
    data_dir: Path,
    now: datetime,
    set_status: Callable[[str], None],
) -> Reconciliation:
    """Compare a file with the ledger. `providers` limits the ledger's side, and `set_status` receives progress."""
    export = read_export(path, options, set_status)
    period, notes = Period(export.first, export.last, options.timezone or ZoneInfo("UTC")), list(export.notes)
    set_status("Opening the ledger")
    with open_existing_ledger(data_dir, settings.ledger, settings.timezone) as store:
        lagging = catch_up_journals(data_dir, store)
        with store.database.reading(REPORT_TIMEOUT) as connection:
            is_money = "cost" in export.sums
            unit = currency_of(connection) if is_money else "tokens"
            rate = _exchange_rate(export, options, settings, unit, notes) if is_money else Decimal(1)
            booked, ledger_notes = read_booked(connection, period, set_status)
            completeness = check_completeness(connection, period, to_milliseconds(now), lagging)
    set_status("Comparing")
    lines = compare(export, select_providers(booked, export, providers, notes), rate, notes)
    return Reconciliation(export.layout.name, period, unit, lines, [completeness.statement, *ledger_notes, *notes])


def _exchange_rate(
    export: ProviderExport, options: ExportOptions, settings: ReportSettings, ledger: str, notes: list[str]
) -> Decimal:
    """Return what one unit of the file's currency costs in the ledger's."""
    currency = resolve_currency(export.currency_signs, options.currency, ledger)
    if currency == ledger:
        if options.rate not in (None, 1):
            raise ExportError(f"It is in {ledger}, like the ledger. Leave out --rate, or give its --currency.")
        return Decimal(1)
    policy_rate_applies = currency == "USD" and settings.currency == ledger
    rate = options.rate or (settings.usd_rate if policy_rate_applies else None)
    if rate is None:
        fix = "Set `usd_rate` in the policy, or give" if policy_rate_applies else "Give"
        raise ExportError(
            f"It is in {currency}, but the ledger is in {ledger}. {fix} --rate, what one {currency} costs in {ledger}."
        )
    notes.append(f"The file's amounts are converted at {rate:f} {ledger} to one {currency}.")
    return rate
