from collections import Counter

import pytest

from tests.pipeline.rig import FIRST, SECOND, THIRD
from tests.support.policies import policy_for
from tests.support.replies import says_error

OVERFLOW = says_error(400, "context_length_exceeded", "Too many tokens.")


def with_targets(**settings):
    policy = policy_for(FIRST, SECOND, THIRD)
    for name, values in settings.items():
        for target, value in zip(policy["models"]["chat"]["targets"], values, strict=True):
            target[name] = value
    return policy


def conversation(number, turns=0):
    return [{"role": "user", "content": f"Question {number}"}] + [{"role": "assistant", "content": "Yes."}] * turns


async def test_weights_share_conversations_and_each_keeps_its_target(rig):
    gateway = rig(with_targets(weight=[3, 1, None]))
    began = [(await gateway.call(messages=conversation(number))).providers[0] for number in range(400)]
    went_on = [(await gateway.call(messages=conversation(number, 2))).providers[0] for number in range(50)]
    assert dict(Counter(began)) == pytest.approx({"first": 300, "second": 100}, abs=25)
    assert went_on == began[:50]


async def test_weighted_targets_fall_back_to_each_other_before_the_rest(rig):
    gateway = rig(with_targets(weight=[1, 1, None]))
    gateway.script("first", says_error(503))
    gateway.script("second", says_error(503))
    providers = (await gateway.call()).providers
    assert (set(providers[:2]), providers[2]) == ({"first", "second"}, "third")


async def test_an_overflow_moves_only_to_a_larger_window(rig):
    gateway = rig(with_targets(context_window=[8000, 8000, 32_000]))
    gateway.script("first", OVERFLOW)
    assert (await gateway.call()).providers == ["first", "third"]


async def test_a_fallbacks_failure_does_not_hide_an_overflow(rig):
    gateway = rig(with_targets(context_window=[8000, 32_000, 4000]))
    gateway.script("first", OVERFLOW)
    gateway.script("second", says_error(503))
    call = await gateway.call()
    assert (call.status, call.providers) == (400, ["first", "second", "second"]) and "Too many tokens." in call.text


async def test_embeddings_never_move_to_a_different_model(rig):
    gateway = rig(with_targets(model=["small", "large", "small"]))
    gateway.script("first", says_error(503))
    assert (await gateway.call("embeddings")).providers == ["first", "third"]


@pytest.mark.parametrize(("asked", "sent", "shown"), [(None, 100, "100"), (500, 100, "100"), (50, 50, None)])
async def test_the_policys_output_cap_is_sent_and_shown(rig, asked, sent, shown):
    gateway = rig(policy_for(FIRST, model={"max_output_tokens": 100}))
    call = await gateway.call(max_completion_tokens=asked)
    assert gateway.heard[0].json["max_completion_tokens"] == sent
    assert call.reply_headers.get("x-gateway-max-output-tokens") == shown
