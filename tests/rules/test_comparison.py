import json
import random

from gateway.model.observation import Observation
from gateway.rules.prompts.comparison import compare
from gateway.rules.prompts.verdict import verdict


def call(version, user, duration=100, **fields):
    return Observation(version, str(user), **{"outcome": "ok", "duration_ms": duration, "cost": 400} | fields)


def test_figures_are_exact():
    calls = [call("a", n % 4, n, first_token_ms=n / 2, finish_reason="stop", input_tokens=10) for n in range(1, 17)]
    calls += [
        call("a", 0, 17, finish_reason="length", vote=False, output_tokens=40),
        call("a", 0, 18, finish_reason="tool_calls", vote=True, cache="hit", cost=0),
        call("a", 0, 19, outcome="error", cost=0),
        call("a", 0, 20, outcome="timeout"),
    ]
    [row] = compare(calls, [], "a").rows()
    expected = {"requests": 20, "users": 4, "error_rate": 0.1, "p50_ms": 10, "p95_ms": 19, "first_token_p50_ms": 4}
    expected |= {"first_token_p95_ms": 8, "truncation_rate": 0.055556, "stop_rate": 0.888889, "cache_hit_rate": 0.05}
    expected |= {"rated_rate": 0.1, "negative_feedback_rate": 0.5, "cost": "0.0000072", "cost_per_call": "0.00000036"}
    expected |= {"input_tokens_per_call": 8, "output_tokens_per_call": 2}
    assert {name: row[name] for name in expected} == expected


def test_a_change_of_traffic_mix_is_no_regression_once_split():
    calls = [
        call(version, f"{version}{kind}{n}", duration, cost=duration, tags=json.dumps({"feature": kind}))
        for version, counts in (("old", (980, 40)), ("new", (100, 400)))
        for kind, duration, count in zip(("chat", "essay"), (100, 9000), counts, strict=True)
        for n in range(count)
    ]
    assert verdict(compare(calls, [], "old"), {}).startswith("new looks worse than old in ")
    assert verdict(compare(calls, [], "old", "feature"), {}) == "new shows no clear difference from old."


def test_a_group_that_cannot_be_compared_does_not_dilute_a_change_of_cost():
    chat, essay = ({"tags": json.dumps({"feature": kind})} for kind in ("chat", "essay"))
    calls = [call(version, n, cost=cost, **chat) for version, cost in (("old", 100), ("new", 150)) for n in range(40)]
    calls += [call(version, "alone", cost=100_000, **essay) for version in ("old", "new")]
    assert verdict(compare(calls, [], "old", "feature"), {}) == "new looks worse than old in cost per call (+50.0%)."


def test_few_users_get_no_verdict():
    calls = [call("old", n) for n in range(99)] + [call("new", n % 3, outcome="error") for n in range(99)]
    assert "too early" in verdict(compare(calls, [], "old"), {})


def test_intervals_hold_when_calls_cluster_by_user():
    rng, covered = random.Random(1), dict.fromkeys(("error_rate", "p50_ms", "p95_ms", "output_tokens_per_call"), 0)
    for _ in range(100):
        calls = [
            call(v, (v, n), rng.lognormvariate(own, 0.3), output_tokens=500 + 100 * own, outcome=outcome)
            for v in "ab"
            for n in range(60)
            for own in [rng.gauss(0, 1)]
            for outcome in ["error" if own > 1 else "ok"] * rng.randint(1, 10)
        ]
        differences = compare(calls, [], "a").rows()[0]["differences"]
        for name in covered:
            covered[name] += differences[name]["low"] <= 0 <= differences[name]["high"]
    assert min(covered.values()) >= 90, covered
