"""No route lets a client test operators' keys without limit, and none lets it lock out a strong key."""

import itertools
import uuid

import pytest

from gateway.console import throttle
from tests.console.company import GENERATED_KEY, METRICS_KEY
from tests.console.visitor import Visitor
from tests.support.gateway import Gateway, error_of
from tests.support.policies import ADMIN_KEY, KEY, policy_for

_addresses = (f"198.51.100.{number}" for number in itertools.count(1))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """These tests have a gateway of their own, since all clients on loopback also have a limit together."""
    policy = policy_for("http://127.0.0.1:1")
    policy["operators"] |= {
        "on-call": {"key": GENERATED_KEY, "role": "admin"},
        "prometheus": {"key": METRICS_KEY, "role": "metrics"},
    }
    with Gateway(tmp_path_factory.mktemp("gateway"), policy) as running:
        yield running


@pytest.fixture
def ask(gateway):
    def ask(path, key, method="GET", **more):
        headers = {"x-forwarded-for": ask.address, "authorization": f"Bearer {key}".strip()}
        return gateway.http.request(method, path, headers=headers | {f"x-{name}-key": more[name] for name in more})

    ask.address = next(_addresses)
    return ask


@pytest.mark.parametrize("path", ["/admin/incident", "/metrics"])
def test_the_api_and_the_console_share_a_throttle(gateway, ask, path):
    assert {ask(path, f"wrong-{n}").status_code for n in range(throttle.PER_CLIENT)} == {401}
    right, wrong = ask(path, ADMIN_KEY), ask(path, "wrong")
    assert error_of(right) == (429, "rate_limited") and right.text == wrong.text
    assert 0 < int(right.headers["retry-after"]) <= throttle.WINDOW
    with Visitor(gateway.url) as visitor:
        assert visitor.sign_in(ADMIN_KEY, {"x-forwarded-for": ask.address}).status_code == 429
    assert ask(path, GENERATED_KEY).is_success and gateway.get(path, ADMIN_KEY).is_success
    assert ask("/v1/models", KEY).is_success


def test_a_right_key_does_not_hide_the_guesses_sent_beside_it(ask):
    for n in range(throttle.PER_CLIENT):
        ask("/metrics", f"wrong-{n}", api=METRICS_KEY)
    assert ask("/admin/incident", ADMIN_KEY).status_code == 429
    assert ask("/v1/models", ADMIN_KEY, api=KEY).status_code == ask("/v1/models", "wrong", api=KEY).status_code == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", "/v1/chat/completions"), ("GET", "/gateway/budget"), ("POST", "/v1beta/models/chat:generateContent")],
)
def test_a_tenants_route_stops_telling_an_operators_key_from_a_wrong_one(ask, method, path):
    assert ask(path, ADMIN_KEY, method).status_code == 403
    wrong = [ask(path, f"wrong-{n}", method) for n in range(throttle.PER_CLIENT + 1)][-1]
    right = ask(path, ADMIN_KEY, method)
    assert (right.status_code, right.text) == (wrong.status_code, wrong.text) and right.status_code == 401
    assert ask("/admin/incident", ADMIN_KEY).is_success


def test_random_keys_of_the_usual_tools_count_as_strong():
    strong = [GENERATED_KEY, "3f" * 16, str(uuid.uuid4()), "q8Zr+1/" * 6 + "x="]
    weak = [ADMIN_KEY, "correct-horse-battery-staple-and-some-more-words", "Summer2030"]
    assert [throttle.is_too_long_to_guess(key.encode()) for key in strong + weak] == [True] * 4 + [False] * 3
