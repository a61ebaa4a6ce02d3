import hashlib
from datetime import datetime

import pytest

from tests.config.policies import KEY, LOCAL, policy_text, with_tenant

DIGEST = hashlib.sha256(KEY.encode()).hexdigest()
FREE = {"targets": [{"provider": "p", "price": "free"}]}


def test_a_tenant_has_several_keys_each_with_a_name_and_an_expiry(load):
    keys = [{"key": f"sha256:{DIGEST.upper()}", "name": "old", "expires": "2090-01-31T18:00:00Z"}, "${NEW}"]
    policy = load(policy_text(tenant={"keys": keys}), NEW="n" * 20)
    old, new = policy.find_key(KEY.encode()), policy.find_key(b"n" * 20)
    end = datetime.fromisoformat("2090-01-31T18:00:00Z").timestamp()
    assert old.owner is new.owner is policy.tenants["acme"]
    assert (old.name, new.name) == ("old", None)
    assert (old.has_expired(end - 1), old.has_expired(end), new.has_expired(end)) == (False, True, False)


@pytest.mark.parametrize("presented", ["", DIGEST, f"sha256:{DIGEST}", KEY.upper()])
def test_only_the_key_itself_is_found(load, presented):
    assert load(policy_text(tenant={"keys": [f"sha256:{DIGEST}"]})).find_key(presented.encode()) is None


def test_a_date_begins_at_midnight_in_the_policys_zone(load):
    policy = load(policy_text(tenant={"keys": [{"key": KEY, "expires": "2090-01-31"}]}, timezone="Asia/Kolkata"))
    assert policy.find_key(KEY.encode()).expires == datetime.fromisoformat("2090-01-31T00:00+05:30").timestamp()


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ('""', "empty"),
        ('" "', "empty"),
        ("", "empty"),
        ("null", "empty"),
        ("${UNSET:-}", "empty"),
        ("{name: x}", "`key` is missing"),
        ("sha256:" + hashlib.sha256(b"").hexdigest(), "empty key"),
        ("sha256:" + hashlib.sha256(b"\n").hexdigest(), "empty key"),
        ("sha256:" + DIGEST[:-1], "64 hexadecimal"),
        ("sha256: " + DIGEST, "no space after the colon"),
        (f"{KEY},{KEY}2", "its own entry"),
        (f"{{key: {KEY}, expires: 01/02/2030}}", "not a date"),
    ],
)
def test_a_key_that_cannot_work_is_refused(fault, key, cause):
    found = fault(with_tenant(f"    keys:\n      - {key}"))
    assert found.line == 8
    assert cause in found.message


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["short"], "short enough to guess"),
        ([DIGEST], "put `sha256:` before it"),
        ([{"key": KEY, "expires": "2020-01-01"}], "has expired"),
        ([], "has no key"),
    ],
)
def test_a_doubtful_key_is_a_warning(load, keys, cause):
    (warning,) = load(policy_text(tenant={"keys": keys})).warnings
    assert cause in warning


def test_a_key_has_one_owner_however_it_is_written(fault):
    assert "same key" in fault(policy_text(operators={"sre": {"key": f"sha256:{DIGEST}", "role": "admin"}})).message


def test_the_most_specific_name_wins(load):
    policy = load(policy_text(models=dict.fromkeys(["*", "gpt-*", "gpt-4*", "gpt-4o", "a.[b]*"], FREE)))
    found = [policy.find_model(name).name for name in ("gpt-4o", "gpt-4.1", "gpt-5", "a.[b]c", "axb")]
    assert found == ["gpt-4o", "gpt-4*", "gpt-*", "a.[b]*", "*"]


@pytest.mark.parametrize(
    ("listed", "allowed"),
    [(None, ["m", "gpt-4", "gpt-5"]), ([], []), (["gpt-*"], ["gpt-4", "gpt-5"]), (["m", "gpt-5"], ["m", "gpt-5"])],
)
def test_a_tenant_may_use_only_its_models(load, listed, allowed):
    policy = load(policy_text(models={"m": FREE, "gpt-*": FREE}, tenant={"models": listed}))
    tenant = policy.tenants["acme"]
    assert [name for name in ("m", "gpt-4", "gpt-5") if tenant.may_use(policy.find_model(name), name)] == allowed


def test_a_tenant_may_reach_only_its_providers(load):
    policy = load(policy_text(providers={"p": LOCAL, "q": LOCAL}, tenant={"providers": ["p"]}))
    assert [policy.tenants["acme"].may_reach(provider) for provider in policy.providers.values()] == [True, False]


@pytest.mark.parametrize("name", ["models", "providers"])
def test_a_blank_list_does_not_allow_everything(fault, name):
    assert "empty" in fault(with_tenant(f"    keys: []\n    {name}:")).message
