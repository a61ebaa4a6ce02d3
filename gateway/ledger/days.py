"""The ledger's days: the stretches of time that the roll-ups add up.

A day is cut in the policy's time zone when its first call is booked, and never changes. Days never overlap, so after a
change of zone one day is shorter and no call is in two.
"""

from bisect import bisect_right
from collections.abc import Collection
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Connection, select

from gateway.ledger.backend import Backend
from gateway.ledger.period import Period, date_at
from gateway.ledger.schema import days


class Day(NamedTuple):
    starts_at: int
    ends_at: int
    itemised: bool = True


def days_within(connection: Connection, start: int, end: int) -> list[Day]:
    """Those that lie at least partly in the span, in order."""
    query = select(days).where(days.c.ends_at > start, days.c.starts_at < end).order_by(days.c.starts_at)
    return [Day(*row) for row in connection.execute(query)]


def assign_days(connection: Connection, backend: Backend, moments: Collection[int], zone: ZoneInfo) -> dict[int, int]:
    """The start of each moment's day. Adds the days that are missing."""
    start, _ = _day_around(min(moments), zone)
    _, end = _day_around(max(moments), zone)
    known = days_within(connection, start, end)
    if (day := _day_of(min(moments), known)) and max(moments) < day.ends_at:
        return dict.fromkeys(moments, day.starts_at)
    if not all(_day_of(moment, known) for moment in moments):
        backend.take_turn(connection, "new day")
        known = days_within(connection, start, end)
    return {moment: (_day_of(moment, known) or _add(connection, moment, known, zone)).starts_at for moment in moments}


def _day_of(moment: int, known: list[Day]) -> Day | None:
    index = bisect_right(known, moment, key=lambda day: day.starts_at) - 1
    return known[index] if index >= 0 and moment < known[index].ends_at else None


def _add(connection: Connection, moment: int, known: list[Day], zone: ZoneInfo) -> Day:
    start, end = _day_around(moment, zone)
    day = Day(
        max([start, *(other.ends_at for other in known if other.ends_at <= moment)]),
        min([end, *(other.starts_at for other in known if other.starts_at > moment)]),
    )
    connection.execute(days.insert(), day._asdict())
    known.append(day)
    known.sort()
    return day


def _day_around(moment: int, zone: ZoneInfo) -> tuple[int, int]:
    day = date_at(moment, zone)
    return Period(day, day, zone).bounds()
