"""Calendar days, weeks and months in a time zone.

Where clocks change, a day may not have 24 hours, and may not begin at 00:00.
"""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from gateway.model.budget import PeriodUnit

_DAY = timedelta(days=1)


def start_of_day(day: date, zone: ZoneInfo) -> int:
    """Return the first second of the day, in seconds since the epoch."""
    return int(datetime.combine(day, time(), zone).timestamp())


def day_at(second: int, zone: ZoneInfo) -> date:
    """Return the day that contains `second`, which is in seconds since the epoch."""
    day = datetime.fromtimestamp(second, zone).date()
    # Clocks that go back across midnight show the old date again, but the new day has begun.
    return day + _DAY if second >= start_of_day(day + _DAY, zone) else day


def days_around(day: date, per: PeriodUnit) -> tuple[date, date]:
    """Return the first day of the period that contains `day`, and that of the next. A week starts on Monday."""
    if per == "day":
        return day, day + _DAY
    if per == "week":
        monday = day - day.weekday() * _DAY
        return monday, monday + 7 * _DAY
    first = day.replace(day=1)
    return first, (first + 31 * _DAY).replace(day=1)


def period_at(moment: float, per: PeriodUnit, zone: ZoneInfo) -> tuple[int, int]:
    """Return the first second of the period that contains `moment`, and that of the next period."""
    # The ledger rounds a call's time to a microsecond. Round alike, so that both put the call in the same period.
    return _period_at(int(moment + 5e-7), per, zone)


@lru_cache(maxsize=1024)
def _period_at(second: int, per: PeriodUnit, zone: ZoneInfo) -> tuple[int, int]:
    first, after = days_around(day_at(second, zone), per)
    return start_of_day(first, zone), start_of_day(after, zone)
