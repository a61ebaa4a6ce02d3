import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.rules.estimate import InputSize, input_size, text_tokens


@pytest.mark.parametrize(("letter", "tokens"), [("a", 25), ("я", 55), ("中", 85), ("\ud83e", 85)])
def test_wider_scripts_take_more_tokens(letter, tokens):
    assert text_tokens(letter * 100) == pytest.approx(tokens)


def test_messages_attachments_and_tools_have_flat_allowances():
    assert input_size("a" * 400, messages=2, attachments=1, token_ids=3, has_tools=True) == InputSize(1711, 9103, True)


@settings(derandomize=True, deadline=None)
@given(st.text(), st.integers(0, 99), st.integers(0, 99))
def test_the_bound_covers_the_estimate_and_a_token_for_every_byte(text, messages, attachments):
    size = input_size(text, messages=messages, attachments=attachments, token_ids=0, has_tools=False)
    assert 1 <= size.likely <= size.most >= len(text.encode())


def test_the_bound_allows_for_a_system_prompt_that_the_template_adds():
    assert input_size("hi", messages=1, attachments=0, token_ids=0, has_tools=False) == InputSize(5, 90)
