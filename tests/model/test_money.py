from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.model.money import format_money, to_money


@pytest.mark.parametrize(
    ("amount", "text"),
    [(0, "0"), (1, "0.000000001"), (10**10, "10"), (4_800_000, "0.0048"), (-1_500_000_000, "-1.5")],
)
def test_money_is_written_as_a_plain_decimal(amount, text):
    assert format_money(amount) == text


@pytest.mark.parametrize(
    ("amount", "billionths"),
    [("0.10", 10**8), (Decimal("5e-10"), 1), (Decimal("4.9e-10"), 0), (Fraction(2, 3), 666_666_667), (7, 7 * 10**9)],
)
def test_amounts_round_half_up(amount, billionths):
    assert to_money(amount) == billionths


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**40), 10**40))
def test_any_amount_survives_being_written_and_read(amount):
    assert to_money(Decimal(format_money(amount))) == amount
