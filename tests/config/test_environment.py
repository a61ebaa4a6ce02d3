import pytest

from gateway.config.loader import load_report_settings
from tests.config.policies import policy_text


@pytest.mark.parametrize(
    ("text", "environ", "value"),
    [
        ("${A}", {"A": "x"}, "x"),
        ("${A}-${B}", {"A": "x", "B": "y"}, "x-y"),
        ("${A:-d}", {}, "d"),
        ("${A:-d}", {"A": ""}, "d"),
        ("${A:-d}", {"A": "x"}, "x"),
        ("$${A}", {"A": "x"}, "${A}"),
        ("${A}", {"A": "${B} #: [", "B": "y"}, "${B} #: ["),
    ],
)
def test_variables_are_filled_in_as_text(load, text, environ, value):
    assert load(policy_text(tenant={"cost_center": text}), **environ).tenants["acme"].cost_center == value


@pytest.mark.parametrize(
    ("text", "environ", "cause"),
    [
        ("${A}", {}, "A is not set"),
        ("${A}", {"A": ""}, "A is empty"),
        ("${A", {}, "not a variable"),
        ("$A_KEY", {}, "Write ${NAME}"),
    ],
)
def test_a_variable_that_gives_nothing_is_one_fault(fault, text, environ, cause):
    assert cause in fault(policy_text(provider={"api_key": text}), **environ).message


def test_a_number_can_come_from_a_variable(load):
    assert load(policy_text(tenant={"limits": {"rpm": "${N}"}}), N="1,200").tenants["acme"].limits.rpm == 1200


def test_the_line_break_after_a_mounted_secret_is_dropped(load):
    assert load(policy_text(provider={"api_key": "${A}"}), A="abc\n").providers["p"].api_key.reveal() == "abc"


def test_state_may_be_empty(load):
    assert load(policy_text(state="${REDIS_URL:-}")).state is None


def test_a_report_needs_no_secrets(tmp_path):
    (tmp_path / "p.yaml").write_text(policy_text(provider={"api_key": "${UNSET}"}, currency="eur"))
    assert load_report_settings(tmp_path, {}).currency == "EUR"
