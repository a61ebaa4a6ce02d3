import pytest

from gateway.config.urls import parse_redis_url
from tests.config.policies import policy_text


def test_a_plain_url_takes_the_defaults():
    address = parse_redis_url("redis://cache")
    assert (address.hosts, address.db, address.tls, address.namespace) == ((("cache", 6379),), 0, None, "gateway")


def test_a_sentinel_url_has_two_logins():
    address = parse_redis_url("redis+sentinel://me:a@b%2F@one,[::1]:5000/my%20main/2?ssl=true&sentinel_password=x+y")
    assert (address.hosts, address.service, address.db) == ((("one", 26379), ("::1", 5000)), "my main", 2)
    assert address.login == {"username": "me", "password": "a@b/"}
    assert (address.sentinel_login["password"], address.tls) == ("x+y", {})
    assert "a@b" not in repr(address) and "x+y" not in repr(address)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("hunter2", "unknown option"),
        ("ssl=hunter2", "true or false"),
        ("namespace={hunter2}", "letters"),
        ("ssl_ca_certs=hunter2", "no TLS"),
    ],
)
def test_a_faulty_option_is_explained_and_not_repeated(query, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse_redis_url(f"redis://cache/0?{query}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("key", ["state", "cache_store"])
def test_a_bad_option_is_a_fault_of_the_policy_for_every_command(fault, key):
    found = str(fault(policy_text(**{key: "redis://:hunter2@127.0.0.1:1/0?colour=red"})))
    assert f"policy.yaml:14: {key}: The Redis URL has an unknown option" in found and "hunter2" not in found
