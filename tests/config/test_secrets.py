import traceback

import pytest

from gateway.config.faults import PolicyError
from tests.config.policies import policy_text, with_tenant

SECRET = "Zq81xT0pLm44Vb7Rw2Ky"


def message_for(load, text, **environ):
    with pytest.raises(PolicyError) as caught:
        load(text, **environ)
    return repr(caught.value) + "".join(traceback.format_exception(caught.value))


def test_a_repr_holds_no_secret(load):
    provider = {"api_key": SECRET, "headers": {"x-token": SECRET}, "base_url": f"http://10.0.0.1/{SECRET}"}
    policy = load(policy_text(provider=provider, tenant={"keys": [SECRET]}, state=f"redis://:{SECRET}@127.0.0.1"))
    assert policy.providers["p"].api_key.reveal() == SECRET
    assert policy.warnings
    assert SECRET not in f"{policy!r} {policy.keys!r} {policy.state} {policy.providers['p'].api_key}"


@pytest.mark.parametrize(
    "keys",
    [
        "[@, @]",
        '["@ x"]',
        '["@]',
        "[sha256:@]",
        "[{@}]",
        "[{@==}]",
        "[{@: 2030-01-01}]",
        "[{@: a, @: b}]",
        "[{@: {a: 1, a: 2}}]",
        '[{@: "${UNSET}"}]',
        '["${@"]',
        "[*@]",
        "[!@ x]",
        "[{key: a, expires: @}]",
    ],
)
def test_a_fault_near_a_key_does_not_repeat_it(load, keys):
    assert SECRET not in message_for(load, with_tenant(f"    keys: {keys.replace('@', SECRET)}"))


@pytest.mark.parametrize(
    "changes",
    [
        {"provider": {"base_url": "https://me:${S}@h.example"}},
        {"provider": {"base_url": "https://h.example:${S}"}},
        {"provider": {"kind": "${S}"}},
        {"provider": {"api_key": "${S} x"}},
        {"provider": {"headers": {"x-a": "${S}é"}}},
        {"provider": {"ca_file": "${S}"}},
        {"provider": {"limits": {"rpm": "${S}"}}},
        {"provider": {"catalogue": "openai"}, "target": {"model": "${S}", "price": None}},
        {"target": {"provider": "${S}"}},
        {"state": "redis://:${S}/@h"},
        {"timezone": "${S}"},
    ],
)
def test_a_variables_value_is_never_repeated(load, changes):
    assert SECRET.lower() not in message_for(load, policy_text(**changes), S=SECRET).lower()


@pytest.mark.parametrize("key", [f"gw-{SECRET}", f"sk-proj-{SECRET}"])
def test_a_key_pasted_in_place_of_a_name_is_not_repeated(load, key):
    assert SECRET not in message_for(load, policy_text(tenants={key: "acme"}, target={"provider": key}))
