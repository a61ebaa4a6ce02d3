import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.rules.rate_limits import read_quotas


def requests(limit, remaining, reset=""):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {f"x-ratelimit-{part}-requests": value for part, value in values.items() if value}


@pytest.mark.parametrize(
    ("headers", "quotas"),
    [
        (requests("500", "499", "120ms"), [("rpm", 500, 499)]),
        (requests("5000", "4999", "60"), [("rpm", 5000, 4999)]),
        (requests("", "7"), [("rpm", None, 7)]),
        (requests("-1", "-1", "0"), []),
        (requests("0", "0"), []),
        (requests("nan", "٣"), []),
        (requests("14400", "14370", "2m59.56s"), []),
        (requests("1000", "999", "1m26.4s") | {"x-ratelimit-limit-tokens": "6000"}, [("tpm", 6000, None)]),
        ({}, []),
    ],
)
def test_openai_style_headers(headers, quotas):
    assert read_quotas(headers) == quotas


def test_anthropics_total_is_used_only_without_its_parts():
    total = {"anthropic-ratelimit-tokens-limit": "48000", "anthropic-ratelimit-requests-limit": "50"}
    parts = {"anthropic-ratelimit-input-tokens-limit": "40000", "anthropic-ratelimit-output-tokens-remaining": "0"}
    assert read_quotas(total) == [("rpm", 50, None), ("tpm", 48000, None)]
    assert read_quotas(total | parts) == [("rpm", 50, None), ("input_tpm", 40000, None), ("output_tpm", None, 0)]


@settings(derandomize=True, deadline=None)
@given(st.tuples(*[st.text() | st.text("0123456789.-ms ")] * 3))
def test_any_text_gives_usable_figures_or_none(values):
    for _, limit, remaining in read_quotas(requests(*values)):
        assert (limit is None or 0 < limit < 1e12) and (remaining is None or 0 <= remaining < 1e12)
