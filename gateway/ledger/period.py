"""A report's days, read from what a person typed."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from gateway.ledger.db.rows import YEARS
from gateway.ledger.errors import BadQuery
from gateway.rules.periods import day_at, start_of_day


@dataclass(frozen=True, slots=True)
class Period:
    first: date
    last: date  # inclusive
    timezone: ZoneInfo

    def bounds(self) -> tuple[int, int]:
        """Its first millisecond, and the first one after it."""
        return start_of(self.first, self.timezone), start_of(self.last + timedelta(days=1), self.timezone)


def start_of(day: date, timezone: ZoneInfo) -> int:
    return start_of_day(day, timezone) * 1000


def date_at(moment: int, timezone: ZoneInfo) -> date:
    return day_at(moment // 1000, timezone)


def month_of(day: date, timezone: ZoneInfo) -> Period:
    return Period(day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1]), timezone)


def read_period(month: str | None, first: str | None, last: str | None, timezone: ZoneInfo, now: datetime) -> Period:
    today = now.astimezone(timezone).date()
    if first is None and last is None:
        return month_of(today if month is None else _read_month(month), timezone)
    if month is not None:
        raise BadQuery("Give either --month, or --from and --to, but not both.")
    if first is None:
        raise BadQuery("--to needs --from, the first day of the report.")
    period = Period(_read_day("--from", first), today if last is None else _read_day("--to", last), timezone)
    if period.first > period.last:
        end = f"today, {today}" if last is None else f"--to {period.last}"
        raise BadQuery(f"--from {period.first} is after {end}. Give the earlier day as --from.")
    return period


def _read_month(text: str) -> date:
    if start := _to_date(f"{text.strip()}-01"):
        return start
    raise BadQuery(f"--month {text!r} is not a month. Write the year and the month, such as 2026-03.")


def _read_day(option: str, text: str) -> date:
    if day := _to_date(text.strip()):
        return day
    raise BadQuery(f"{option} {text!r} is not a date. Write the year, month and day, such as 2026-03-31.")


def _to_date(text: str) -> date | None:
    match = re.fullmatch(r"(\d{4})-(\d\d?)-(\d\d?)", text)
    if not match or int(match[1]) not in YEARS:
        return None
    try:
        return date(*map(int, match.groups()))
    except ValueError:
        return None
