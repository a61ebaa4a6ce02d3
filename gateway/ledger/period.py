"""A report's days, read from what a person typed."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from gateway.ledger.errors import LedgerError
from gateway.ledger.rows import to_milliseconds

_YEARS = range(1970, 9999)


@dataclass(frozen=True, slots=True)
class Period:
    first: date
    last: date  # inclusive
    timezone: ZoneInfo

    def bounds(self) -> tuple[int, int]:
        """Its first millisecond, and the first one after it."""
        return self._start_of(self.first), self._start_of(self.last + timedelta(days=1))

    def _start_of(self, day: date) -> int:
        return to_milliseconds(datetime.combine(day, time(), self.timezone))


def read_period(month: str | None, first: str | None, last: str | None, timezone: ZoneInfo, now: datetime) -> Period:
    today = now.astimezone(timezone).date()
    if first is None and last is None:
        start = today.replace(day=1) if month is None else _read_month(month)
        return Period(start, start.replace(day=calendar.monthrange(start.year, start.month)[1]), timezone)
    if month is not None:
        raise LedgerError("Give either --month, or --from and --to, but not both.")
    if first is None:
        raise LedgerError("--to needs --from, the first day of the report.")
    period = Period(_read_day("--from", first), today if last is None else _read_day("--to", last), timezone)
    if period.first > period.last:
        end = f"today, {today}" if last is None else f"--to {period.last}"
        raise LedgerError(f"--from {period.first} is after {end}. Give the earlier day as --from.")
    return period


def _read_month(text: str) -> date:
    if start := _to_date(f"{text.strip()}-01"):
        return start
    raise LedgerError(f"--month {text!r} is not a month. Write the year and the month, such as 2026-03.")


def _read_day(option: str, text: str) -> date:
    if day := _to_date(text.strip()):
        return day
    raise LedgerError(f"{option} {text!r} is not a date. Write the year, month and day, such as 2026-03-31.")


def _to_date(text: str) -> date | None:
    match = re.fullmatch(r"(\d{4})-(\d\d?)-(\d\d?)", text)
    if not match or int(match[1]) not in _YEARS:
        return None
    try:
        return date(*map(int, match.groups()))
    except ValueError:
        return None
