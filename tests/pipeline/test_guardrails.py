"""Fields that name other models, or another output cap, are held to the policy."""

import pytest

from tests.pipeline.rig import FIRST, SECOND
from tests.support.policies import PRICE, policy_for

FORBIDDEN, INVALID = (403, "forbidden"), (400, "invalid_request")


def policy(*, kind="openai", tenant=None, **model):
    """Besides `chat`: `big` and `small` at its provider, the pattern `open/*` there, and `far` at another."""
    rules = policy_for(FIRST, SECOND, kind=kind, model=model, tenant=tenant)
    far = rules["models"]["chat"]["targets"].pop()
    here = {"provider": "first", "price": PRICE}
    rules["models"] |= {
        "big": {"targets": [here | {"model": "big-1"}]},
        "small": {"targets": [dict(here)], "max_output_tokens": 100},
        "open/*": {"targets": [dict(here)]},
        "far": {"targets": [far | {"model": "far-1"}]},
    }
    return rules


NAMING = {
    "models": lambda name: {"models": [name], "route": "fallback"},
    "Models": lambda name: {"Models": [name]},
    "fallbacks": lambda name: {"fallbacks": [{"model": name}]},
    "extra_body.model": lambda name: {"extra_body": {"model": name}},
    "providerOptions": lambda name: {"providerOptions": {"gateway": {"models": [name]}}},
    "tools[0]": lambda name: {"tools": [{"type": "advisor_20260301", "model": name}]},
    "tools[1]": lambda name: {
        "tools": [{"type": "function"}, {"type": "openrouter:advisor", "parameters": {"model": name}}]
    },
    "tools[2]": lambda name: {"tools": [{"type": "function"}] * 2 + [{"type": "image_generation", "model": name}]},
    "plugins[0]": lambda name: {"plugins": [{"id": "fusion", "model": "upstream", "analysis_models": [name]}]},
    "input": lambda name: {
        "input": [{"type": "additional_tools", "tools": [{"type": "image_generation", "model": name}]}]
    },
    "messages": lambda name: {
        "messages": [
            {"role": "system", "content": [{"tool": {"definition": {"type": "advisor_20260301", "model": name}}}]}
        ]
    },
    "generationConfig": lambda name: {"generationConfig": {"routingConfig": {"manualMode": {"modelName": name}}}},
}


@pytest.mark.parametrize("field", NAMING)
async def test_a_named_model_must_be_one_of_the_tenants_own_at_that_provider(rig, field):
    gateway = rig(policy(tenant={"models": ["chat", "big", "far", "open/a"]}))
    for name in ("unknown", "small", "far-1", "big", "open/b"):
        refused = await gateway.call(**NAMING[field](name))
        assert refused.error == FORBIDDEN and f"`{field}" in refused.text and f"`{name}`" in refused.text
    assert not gateway.heard
    for name in ("big-1", "open/a"):
        assert (await gateway.call(**(fields := NAMING[field](name)))).status == 200
        assert fields.items() <= gateway.heard[-1].json.items()


@pytest.mark.parametrize(
    "fields",
    [{"preset": "cheap"}, {"route": "fallback"}, {"fallbacks": "default"}, {"tools": [{"type": "openrouter:fusion"}]}],
)
async def test_the_provider_may_not_choose_the_model(rig, fields):
    refused = await rig(policy(tenant={"models": ["chat"]})).call(**fields)
    assert refused.error == FORBIDDEN and f"`{next(iter(fields))}" in refused.text


@pytest.mark.parametrize(
    ("fields", "left", "dropped"),
    [
        ({"models": ["unknown", "big-1", "far-1"]}, {"models": ["big-1"]}, "models[0], models[2]"),
        ({"models": ["open/a:online"], "route": "fallback"}, {}, "models[0]"),
        ({"fallbacks": "default"}, {}, "fallbacks"),
        (NAMING["tools[0]"]("unknown") | {"tool_choice": "auto"}, {}, "tools[0]"),
        (NAMING["tools[1]"]("unknown"), {"tools": [{"type": "function"}]}, "tools[1]"),
    ],
)
async def test_a_tenant_with_no_list_of_models_is_served_without_what_the_policy_lacks(rig, fields, left, dropped):
    gateway = rig(policy())
    call = await gateway.call(**fields)
    assert (call.status, call.reply_headers["x-gateway-dropped"]) == (200, dropped)
    assert {name: value for name, value in gateway.heard[0].json.items() if name in fields} == left


async def test_the_header_names_what_the_guardrails_and_a_translation_both_dropped(rig):
    gateway = rig(policy_for(FIRST, provider={"kind": "anthropic"}))
    call = await gateway.call(fallbacks="default", enable_thinking=False)
    assert (call.status, call.reply_headers["x-gateway-dropped"]) == (200, "fallbacks, enable_thinking")


async def test_what_a_call_cannot_do_without_is_refused_for_every_tenant(rig):
    gateway = rig(policy())
    assert (await gateway.call(**NAMING["tools[2]"]("unknown"))).error == FORBIDDEN
    assert (await gateway.call(tools=[{"type": "image_generation"}])).status == 200


@pytest.mark.parametrize(
    "fields",
    [
        lambda cap: {"fallbacks": [{"model": "big-1", "max_tokens": cap}]},
        lambda cap: {"tools": [{"type": "advisor_20260301", "model": "big-1", "max_tokens": cap}]},
        lambda cap: {"n_predict": cap},
        lambda cap: {"max_new_tokens": str(cap)},
        lambda cap: {"Options": {"num_predict": cap}},
        lambda cap: {"max_output_tokens": cap},
        lambda cap: {"min_tokens": cap},
    ],
)
async def test_every_cap_keeps_to_max_output_tokens(rig, fields):
    gateway = rig(policy(max_output_tokens=500))
    refused, served = [await gateway.call(**fields(cap)) for cap in (501, 500)]
    assert (refused.error, served.status) == (INVALID, 200)
    assert f"`{next(iter(fields(1)))}" in refused.text and "500 or less" in refused.text


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"n_predict": -1}, 400),
        ({"n_predict": None, "min_tokens": 0}, 200),
        ({"tools": [{"type": "advisor_20260301", "model": "big-1"}]}, 400),
        ({"models": ["big-1"], "max_tokens": 9000}, 200),
        ({"models": ["small"], "max_tokens": 101}, 400),
        ({"models": ["small"], "max_tokens": 100}, 200),
    ],
)
async def test_a_cap_that_is_lifted_left_out_or_inherited_is_checked_too(rig, fields, status):
    assert (await rig(policy(max_output_tokens=500)).call(**fields)).status == status


@pytest.mark.parametrize(
    ("name", "deny", "status"),
    [("open/a@preset/b", [], 403), ("open/a:online", ["server_tools"], 403), ("open/a:online", [], 200)],
)
async def test_a_suffix_does_not_pass_through_a_pattern(rig, name, deny, status):
    assert (await rig(policy(tenant={"deny": deny})).call(model=name)).status == status


async def test_too_many_models_are_refused_before_they_are_looked_up(rig):
    assert (await rig(policy()).call(models=["big-1"] * 33)).error == INVALID


async def test_a_target_whose_provider_lacks_the_other_model_is_skipped(rig):
    rules = policy()
    rules["models"]["chat"]["targets"].append({"provider": "second", "model": "upstream", "price": dict(PRICE)})
    assert (await rig(rules).call(models=["far-1"])).providers == ["second"]
