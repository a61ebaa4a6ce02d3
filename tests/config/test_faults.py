import pytest

from tests.config.policies import LOCAL, policy_text, with_tenant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (policy_text().replace("tenants:", "tennants:"), "tenants"),
        (policy_text().replace("base_url", "baseURL"), "base_url"),
        (policy_text().replace("targets", "target"), "targets"),
        (policy_text(provider={"limits": {"rmp": 1}}), "rpm"),
        (policy_text(provider={"kind": "antropic"}), "anthropic"),
        (policy_text(target={"price": {"input": 1, "output": 1, "cache_reed": 1}}), "cache_read"),
        (policy_text(tenant={"keys": [{"key": "k" * 20, "expiry": "2030-01-01"}]}), "expires"),
        (policy_text(providers={"local": LOCAL}, target={"provider": "locla"}), "local"),
        (policy_text(tenant={"models": ["M"]}), "m"),
        (policy_text(tenant={"providers": ["P"]}), "p"),
        (policy_text(timezone="Europe/Berln"), "Europe/Berlin"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_misspelling_gets_a_suggestion(fault, text, meant):
    assert f"Did you mean `{meant}`?" in fault(text).message


def test_a_key_that_is_indented_too_little_is_shown_its_place(fault):
    assert "belongs under `limits`" in fault(with_tenant("    keys: []\n    limits:\n    rpm: 3")).message


def test_a_section_that_is_indented_too_far_is_shown_its_place(fault):
    assert "top level" in fault(with_tenant("    keys: []\n    operators: {}")).message


def test_one_run_finds_every_fault_in_line_order(faults):
    found = faults(policy_text(provider={"kind": "x"}, model={"max_wait": 1}, tenant={"nope": 1}, currency="EURO"))
    assert [(each.line, each.key) for each in found] == [
        (3, "providers.p.kind"),
        (10, "models.m.max_wait"),
        (15, "tenants.acme.nope"),
        (16, "currency"),
    ]


def test_a_faulty_currency_is_not_blamed_on_its_rate(fault):
    assert fault(policy_text(currency="EURO", usd_rate="0.9")).key == "currency"


@pytest.mark.parametrize("section", ["providers", "models", "tenants"])
def test_required_sections(faults, section):
    assert any(f"`{section}` is missing" in each.message for each in faults(policy_text(**{section: None})))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"provider": {"kind": "openai", "base_url": None}}, "`api_key` is missing"),
        ({"provider": {"base_url": None}}, "`base_url` is missing"),
        ({"provider": {"api_version": "1"}}, "only applies to `kind: azure`"),
        ({"provider": {"headers": {"Host": "x"}}}, "sets this header itself"),
        ({"provider": {"headers": {"x-a": "1\r\nx-b: 2"}}}, "on one line"),
        ({"provider": {"ca_file": "absent.pem"}}, "cannot be read"),
        ({"provider": {"ca_file": "policy.yaml"}}, "no certificate"),
        ({"model": {"targets": []}}, "empty"),
        ({"model": {"stop": [""]}}, "empty"),
        ({"target": {"model": "gpt-*"}}, "cannot be a pattern"),
        ({"state": "localhost:6379"}, "not a Redis URL"),
        ({"state": []}, "one value"),
        ({"usd_rate": "0.9"}, "currency is USD"),
        ({"version": 2}, "not supported"),
        ({"ledger": "postgresql+psycopg://db/books"}, "Write postgresql://"),
        ({"max_request_bytes": "999999999999GiB"}, "too large"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(fault, changes, cause):
    assert cause in fault(policy_text(**changes)).message
