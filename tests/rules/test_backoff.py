from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.rules.retries import backoff, parse_duration, retry_hint

NOW = datetime(2030, 1, 1, tzinfo=UTC).timestamp()


def test_waits_double_up_to_the_cap_and_are_spread_by_chance():
    assert [backoff(waits, 0.5, 20, 0.5) for waits in (0, 1, 2, 6, 10**6)] == [0.25, 0.5, 1, 10, 10]
    assert backoff(3, 0.5, 20, 0) == 0


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"retry-after": " 4 "}, 4),
        ({"retry-after": "86400"}, 86400),
        ({"retry-after": "0.30000000000000004"}, 0.1 + 0.2),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "nan", "retry-after": "1"}, 1),
        ({"x-amz-retry-after": "1500"}, 1.5),
        ({"retry-after": "Tue, 01 Jan 2030 00:00:30 GMT"}, 30),
        ({"retry-after": "Tue Jan  1 00:00:30 2030"}, 30),
        ({"retry-after": "Mon, 31 Dec 2029 23:00:00 GMT"}, 0),
        *(({"retry-after": junk}, None) for junk in ("-1", "nan", "inf", "1e999", "soon", "٤", "9" * 400)),
    ],
)
def test_hints_are_read_in_every_form_and_junk_is_ignored(headers, seconds):
    assert retry_hint(headers, NOW) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("2.75s", 2.75), ("250ms", 0.25), ("6m0s", 360), ("1h2m3.5s", 3723.5), ("0s", 0), ("1m2", None), ("-1s", None)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


WORDS = ["Tue,", "01", "Jan", "2030", "00:00:30", "1.2.3", "GMT", "+9999", "-", ",", ":", "1-Jan-30", "9" * 30]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join))
def test_any_header_gives_a_finite_wait_or_none(value):
    hint = retry_hint({"retry-after": value}, NOW)
    assert hint is None or 0 <= hint < float("inf")
