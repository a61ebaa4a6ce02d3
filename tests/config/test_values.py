import pytest

from gateway.config.policy import Limits, Retry, TenantLimits, Timeouts
from tests.config.policies import policy_text, with_tenant


@pytest.mark.parametrize("form", ["    limits: {{tpm: {}, rpm: 5}}", "    limits:\n      tpm: {}\n      rpm: 5"])
@pytest.mark.parametrize("text", ["200000", "200,000", "200_000", "200 000", '"200,000"', "2e5", "2,00,000"])
def test_a_count_may_be_grouped(load, form, text):
    limits = load(with_tenant("    keys: []\n" + form.format(text))).tenants["acme"].limits
    assert (limits.tpm, limits.rpm) == (200_000, 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("200.000", "decimals or thousands"),
        ("1,20", "whole number"),
        ("1,500.5", "whole number"),
        ("200k", "whole number"),
        ("-1", "whole number"),
        ("0", "at least 1"),
        ("1e30", "too large"),
    ],
)
def test_an_unclear_count_is_refused(fault, text, cause):
    found = fault(with_tenant(f"    keys: []\n    limits: {{tpm: {text}}}"))
    assert (found.line, found.key) == (8, "tenants.acme.limits.tpm")
    assert cause in found.message


@pytest.mark.parametrize("text", ["10%", "10 %", "0.1", ".10"])
def test_a_share_is_a_percentage_or_a_fraction(load, text):
    policy = load(policy_text(provider={"kind": "simulated", "base_url": None, "simulation": {"error_rate": text}}))
    assert policy.providers["p"].simulation.error_rate == 0.1


@pytest.mark.parametrize("text", ["10%", "10"])
def test_a_percentage_may_have_its_sign(load, text):
    assert load(policy_text(retry_budget={"percent": text})).retry_budget.percent == 10


@pytest.mark.parametrize(
    ("text", "billionths"),
    [("0.10", 10**8), ("0.000000001", 1), ("1e-3", 10**6), ("123456789.123456789", 123456789123456789)],
)
def test_money_is_exact(load, text, billionths):
    policy = load(policy_text().replace("free", f"{{input: {text}, output: 1}}"))
    assert policy.models["m"].targets[0].price_book.prices("m", 0).standard.base.input == billionths


@pytest.mark.parametrize(
    ("text", "cause"), [("0,15", "comma"), ("$2", "no unit"), ("-1", "negative"), ("1e-10", "9 decimals")]
)
def test_unclear_money_is_refused(fault, text, cause):
    assert cause in fault(policy_text().replace("free", f"{{input: {text}, output: 1}}")).message


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("10s", 10), ("5m", 300), ("1h", 3600), ("1m 30s", 90), ("0", 0)]
)
def test_durations(load, text, seconds):
    assert load(policy_text(model={"max_wait": text})).models["m"].max_wait == seconds


@pytest.mark.parametrize("text", ["10", "-5s", "1,5s", "soon"])
def test_a_duration_needs_a_number_and_a_unit(fault, text):
    assert "not a duration" in fault(policy_text(model={"max_wait": text})).message


@pytest.mark.parametrize(("text", "count"), [("1,024", 1024), ("32MiB", 2**25), ("1 MB", 10**6)])
def test_sizes(load, text, count):
    assert load(policy_text(max_request_bytes=text)).max_request_bytes == count


def test_the_heartbeat_can_be_off(load):
    assert load(policy_text() + "heartbeat: off").heartbeat is None


@pytest.mark.parametrize(
    ("kind", "written", "used"),
    [
        ("openai", "https://h.example/v1/", "https://h.example/v1"),
        ("openai", "https://h.example", "https://h.example/v1"),
        ("compatible", "http://127.0.0.1:8000/", "http://127.0.0.1:8000/v1"),
        ("compatible", "HTTP://[::1]:8000//v1/chat/completions", "http://[::1]:8000/v1"),
        ("compatible", "https://h.example/chat/completions", "https://h.example"),
        ("compatible", "https://h.example/v1beta/openai/", "https://h.example/v1beta/openai"),
        ("anthropic", "https://h.example/", "https://h.example"),
        ("anthropic", "https://h.example/v1/", "https://h.example"),
        ("anthropic", "https://h.example/proxy/v1/messages", "https://h.example/proxy"),
        ("azure", "https://h.example/openai/v1/", "https://h.example"),
    ],
)
def test_base_urls_as_people_copy_them(load, kind, written, used):
    policy = load(policy_text(provider={"kind": kind, "base_url": written}))
    assert (policy.providers["p"].base_url, policy.warnings) == (used, ())


def test_a_path_without_a_version_is_kept_with_a_warning(load):
    policy = load(policy_text(provider={"base_url": "https://h.example/openai"}))
    assert policy.providers["p"].base_url == "https://h.example/openai"
    assert "no /v1" in policy.warnings[0]


@pytest.mark.parametrize("credential", [{"api_key": "${KEY}"}, {"headers": {"x-key": "${KEY}"}}])
def test_a_key_that_crosses_the_network_unencrypted_draws_a_warning(load, credential):
    policy = load(policy_text(provider={"base_url": "http://h.example/v1", **credential}), KEY="secret")
    assert "unencrypted" in policy.warnings[0]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("h.example/v1", "https://"),
        ("https://h.example:99999", "port"),
        ("https://me:pw@h.example", "password"),
        ("https://h.example/v1?a=b", "? or #"),
        ("https:///v1", "needs a host"),
    ],
)
def test_a_bad_base_url_is_refused(fault, url, cause):
    found = fault(policy_text(provider={"base_url": url}))
    assert (found.line, found.key) == (4, "providers.p.base_url")
    assert cause in found.message


def test_defaults(load):
    policy = load(policy_text())
    model = policy.models["m"]
    assert (policy.currency, policy.timezone.key, policy.on_state_outage) == ("USD", "UTC", "degrade")
    assert (policy.state, policy.shutdown_grace, policy.max_request_bytes, policy.heartbeat) == (None, 300, 2**25, 15)
    assert (model.default_output_tokens, model.max_wait, model.batch_max_wait) == (None, 10, 300)
    assert (model.retry, model.timeouts) == (Retry(3, 0.5, 20), Timeouts(5, 300, 120, None, None))
    assert policy.providers["p"].limits == Limits(burst=1, token_burst=60)
    assert policy.tenants["acme"].limits == TenantLimits(burst=60, token_burst=60)
