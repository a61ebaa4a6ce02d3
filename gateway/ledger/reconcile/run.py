"""From a file and a ledger to their reconciliation."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

from gateway.ledger.db.database import currency_of
from gateway.ledger.db.rows import to_milliseconds
from gateway.ledger.offline import REPORT_TIMEOUT, catch_up_journals, open_existing_ledger
from gateway.ledger.period import Period
from gateway.ledger.reconcile.booked import read_ledger_usage
from gateway.ledger.reconcile.comparison import Reconciliation, compare, narrow
from gateway.ledger.reconcile.exports.currencies import settle_currency
from gateway.ledger.reconcile.exports.read import ExportOptions, ProviderExport, read_export
from gateway.ledger.reconcile.exports.table import ExportError
from gateway.ledger.reconcile.progress import ReconcileProgress
from gateway.ledger.reports.completeness import check_completeness
from gateway.model.secret import Secret


@dataclass(frozen=True, slots=True)
class ReconcileSettings:
    """From the policy, and the options that stand in for it."""

    data_dir: Path
    url: Secret | None
    timezone: ZoneInfo
    currency: str
    usd_rate: Decimal | None
    providers: Collection[str]


def reconcile_file(
    path: Path,
    told: ExportOptions,
    providers: Collection[str],
    settings: ReconcileSettings,
    now: datetime,
    progress: ReconcileProgress,
) -> Reconciliation:
    export = read_export(path, told, progress)
    period, notes = Period(export.first, export.last, told.timezone or ZoneInfo("UTC")), list(export.notes)
    progress.status = "Opening the ledger"
    with open_existing_ledger(settings.data_dir, settings.url, settings.timezone) as store:
        behind = catch_up_journals(settings.data_dir, store)
        with store.database.reading(REPORT_TIMEOUT) as connection:
            is_money = "cost" in export.sums
            unit = currency_of(connection) if is_money else "tokens"
            rate = _rate(export, told, settings, unit, notes) if is_money else Decimal(1)
            books = read_ledger_usage(connection, period, progress)
            arrival = check_completeness(connection, period, to_milliseconds(now), behind)
    progress.status = "Comparing"
    lines = compare(export, narrow(books.booked, export, providers, settings.providers, notes), rate, notes)
    return Reconciliation(export.layout.name, period, unit, lines, [arrival.statement, *books.notes, *notes])


def _rate(
    export: ProviderExport, told: ExportOptions, settings: ReconcileSettings, ledger: str, notes: list[str]
) -> Decimal:
    currency = settle_currency(export.currency_signs, told.currency, ledger)
    if currency == ledger:
        if told.rate not in (None, 1):
            raise ExportError(f"It is in {ledger}, like the ledger. Leave out --rate, or give its --currency.")
        return Decimal(1)
    policy_can_tell = currency == "USD" and settings.currency == ledger
    rate = told.rate or (settings.usd_rate if policy_can_tell else None)
    if rate is None:
        fix = "Set `usd_rate` in the policy, or give" if policy_can_tell else "Give"
        raise ExportError(
            f"It is in {currency}, but the ledger is in {ledger}. {fix} --rate, what one {currency} costs in {ledger}."
        )
    notes.append(f"The file's amounts are converted at {rate:f} {ledger} to one {currency}.")
    return rate
