import asyncio

import pytest

from gateway.rules.prompts.rollout import bucket_of
from tests.pipeline.rig import FIRST
from tests.support.policies import OTHER_KEY, policy_for

ON_NEW = next(user for n in range(99) if bucket_of("faq", user := f"u{n}") < 5000)
ON_OLD = next(user for n in range(99) if bucket_of("faq", user := f"u{n}") >= 5000)


def policy(new=None, pins=(), **changes):
    versions = {"1.9.0": {"system": "old"}, "1.10.0": new or {"system": "new"}}
    rollout = [{"version": "1.10.0", "percent": 50}, {"version": "1.9.0", "percent": 50}]
    prompts = {"faq": {"versions": versions, "rollout": rollout, "pins": list(pins)}}
    rules = policy_for(FIRST, model={"prompt": "faq"}, prompts=prompts, **changes)
    rules["models"]["better"] = {"targets": [{"provider": "first", "model": "larger", "price": "free"}]}
    return rules


async def served(gateway, /, **fields):
    record = (await gateway.call(**fields)).record
    return record["prompt_version"], record["assigned"]


async def test_only_what_the_hash_chose_counts_as_assigned(rig):
    pins = [{"version": "1.10.0", "tenants": "two"}, {"version": "1.9.0", "users": ON_NEW, "tenants": "two"}]
    gateway = rig(policy(pins=pins))
    assert await served(gateway, user=ON_NEW) == ("1.10.0", True)
    assert await served(gateway, user=ON_OLD) == ("1.9.0", True)
    assert await served(gateway, user=ON_OLD, gateway={"prompt": "faq@1"}) == ("1.10.0", False)
    assert await served(gateway, user=ON_OLD, key=OTHER_KEY) == ("1.10.0", False)
    assert await served(gateway, user=ON_NEW, key=OTHER_KEY) == ("1.9.0", False)


async def test_a_conversation_with_no_user_keeps_its_version(rig):
    gateway = rig(policy())
    for first, version in ((ON_NEW, "1.10.0"), (ON_OLD, "1.9.0")):
        turns = [{"role": "user", "content": text} for text in (first, ON_NEW, ON_OLD)]
        assert {await served(gateway, messages=turns[:n]) for n in (1, 2, 3)} == {(version, True)}


async def test_a_rolled_back_version_goes_only_to_those_who_name_it(rig):
    gateway = rig(policy())
    gateway.runtime.rollouts.rolled_back = {"faq": frozenset({"1.10.0"})}
    for spec, version in {"faq": "1.9.0", "faq@latest": "1.9.0", "faq@1": "1.9.0", "faq@1.10.0": "1.10.0"}.items():
        assert (await served(gateway, user=ON_NEW, gateway={"prompt": spec}))[0] == version


async def test_one_tenants_rollback_moves_only_its_users_and_its_latest(rig):
    gateway = rig(policy())
    gateway.runtime.rollouts.rolled_back_by_tenant = {"faq": {"two": frozenset({"1.10.0"})}}
    for spec in ("faq", "faq@latest"):
        assert (await served(gateway, user=ON_NEW, gateway={"prompt": spec}, key=OTHER_KEY))[0] == "1.9.0"
        assert (await served(gateway, user=ON_NEW, gateway={"prompt": spec}))[0] == "1.10.0"


async def test_a_model_upgrade_rolls_out_within_the_tenants_list(rig):
    gateway = rig(policy({"model": "better"}, tenant={"models": ["chat"]}))
    client = await gateway.call(user=ON_NEW, key=OTHER_KEY)
    assert (client.record["model"], gateway.heard[0].json["model"]) == ("better", "larger")
    assert (await gateway.call(user=ON_NEW)).error == (403, "forbidden")


async def test_a_tenants_prompts_bind_named_and_default_ones(rig):
    gateway = rig(policy(tenant={"prompts": []}))
    assert (await gateway.call()).error == (403, "forbidden")
    assert (await gateway.call(model="better", gateway={"prompt": "faq"})).error == (403, "forbidden")
    assert (await gateway.call(model="better")).status == 200


async def test_a_missing_variable_is_named_and_counts_against_the_version(rig):
    gateway = rig(policy({"system": "For {{ company }}"}))
    client = await gateway.call(user=ON_NEW)
    assert (client.error, client.record["prompt_version"]) == ((400, "invalid_request"), "1.10.0")
    assert "`company`" in client.text
    assert (gateway.heard, gateway.runtime.rollouts.served) == ([], {})


async def test_a_label_takes_the_place_of_the_default_prompt(rig):
    gateway = rig(policy())
    client = await gateway.call(gateway={"prompt_label": "own@v2"})
    assert (client.reply_headers["x-gateway-prompt"], client.record["prompt"]) == ("own@v2", "own")
    assert [message["role"] for message in gateway.heard[0].json["messages"]] == ["user"]


@pytest.mark.parametrize(
    "options",
    [
        {"prompt_label": "faq@1.9.0"},
        {"prompt_label": "a@b", "prompt": "faq"},
        {"prompt": "faq@"},
        {"prompt": "faq@1.1"},
    ],
)
async def test_a_bad_choice_is_refused_and_labels_nothing(rig, options):
    client = await rig(policy()).call(gateway=options)
    assert (client.error, client.record["prompt"]) == ((400, "invalid_request"), None)


async def test_embeddings_go_without_the_default_prompt_and_refuse_a_named_one(rig):
    gateway = rig(policy())
    assert (await gateway.call("embeddings")).record["prompt"] is None
    assert (await gateway.call("embeddings", gateway={"prompt": "faq"})).error == (400, "invalid_request")


@pytest.mark.parametrize(("question", "repeats", "on_the_loop"), [(9, 1, True), (2**20, 1, False), (9, 2000, False)])
async def test_a_large_request_is_rewritten_off_the_event_loop(rig, monkeypatch, question, repeats, on_the_loop):
    handed_over = []

    async def at_once(work, *arguments):  # a thread would not keep virtual time
        handed_over.append(work.__module__)
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)
    gateway = rig(policy({"system": "{% for _ in a %}{{ b }}{% endfor %}"}))
    variables, messages = {"a": [0] * repeats, "b": "x" * 1000}, [{"role": "user", "content": "q" * question}]
    await gateway.call(user=ON_NEW, messages=messages, gateway={"variables": variables})
    assert [len(turn["content"]) for turn in gateway.heard[0].json["messages"]] == [1000 * repeats, question]
    assert ("gateway.wire.endpoint" not in handed_over) == on_the_loop
