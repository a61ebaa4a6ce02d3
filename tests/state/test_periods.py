from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.rules.periods import period_at
from tests.state.budget_rig import moment


@pytest.mark.parametrize(
    ("zone", "per", "at", "start", "hours"),
    [
        ("Europe/Berlin", "day", "2025-03-30T12:00Z", "2025-03-30T00:00+01:00", 23),
        ("Europe/Berlin", "day", "2025-10-26T22:59Z", "2025-10-26T00:00+02:00", 25),
        ("Europe/Berlin", "week", "2025-03-30T21:59Z", "2025-03-24T00:00+01:00", 167),
        ("America/Santiago", "day", "2024-09-08T12:00Z", "2024-09-08T01:00-03:00", 23),  # no 00:00
        ("America/Havana", "day", "2024-11-03T00:30-05:00", "2024-11-03T00:00-04:00", 25),  # 00:00 twice
        ("Asia/Kolkata", "month", "2028-01-31T18:30Z", "2028-02-01T00:00+05:30", 29 * 24),
        ("UTC", "month", "2031-12-31T23:59:59.999Z", "2031-12-01T00:00Z", 31 * 24),
    ],
)
def test_periods_follow_the_local_calendar(zone, per, at, start, hours):
    assert period_at(moment(at), per, ZoneInfo(zone)) == (moment(start), moment(start) + hours * 3600)


@settings(derandomize=True, deadline=None)
@given(
    st.integers(10**9, 2 * 10**9),
    st.sampled_from(["day", "week", "month"]),
    st.sampled_from(["America/St_Johns", "America/Havana", "Pacific/Apia", "Australia/Lord_Howe"]).map(ZoneInfo),
)
def test_periods_leave_no_gap_and_never_overlap(at, per, zone):
    start, end = period_at(at, per, zone)
    assert start <= at < end
    assert period_at(start, per, zone) == period_at(end - 0.001, per, zone) == (start, end)
    assert period_at(end, per, zone)[0] == end
