import asyncio
import json

import pytest

from gateway.config.loader import load_policy
from tests.pipeline.rig import FIRST, SECOND
from tests.support.policies import OTHER_KEY, policy_for
from tests.support.provider import Says
from tests.support.replies import chat_body, chat_chunk, chat_events, message_body, response_body, says_error, says_json
from tests.wire.replay.samples import CHAT_EVENTS, USAGE


def cached(*urls, cache=None, model=None, **more):
    model = {"cache": {"ttl": "1h", **(cache or {})}, "retry": {"attempts": len(urls) or 1}, **(model or {})}
    return policy_for(*urls or [FIRST], model={"circuit": {"failures": 1000}, **model}, **more)


async def ask(gateway, /, *arguments, **fields):
    client = await gateway.call(*arguments, **{"temperature": 0, **fields})
    assert client.record["cache"] == client.reply_headers.get("x-gateway-cache")
    return client.record["cache"]


def ending(reason):
    return says_json(chat_body(choices=[{"message": {"content": ""}, "finish_reason": reason}]))


async def test_a_hit_is_free_takes_no_quota_and_records_what_it_saved(rig):
    gateway = rig(cached(provider={"limits": {"rpm": 1}}))
    miss = await gateway.call(temperature=0)
    await asyncio.sleep(5)
    hit = await gateway.call(temperature=0)
    assert (hit.text, len(gateway.heard), gateway.now()) == (miss.text, 1, 5)
    expected = {"cost": "0", "saved": "0.0004", "input_tokens": 0, "attempts": [], "finish_reason": "stop"}
    assert {name: hit.record[name] for name in expected} == expected
    assert (hit.reply_headers["x-gateway-cost"], hit.reply_headers["age"]) == ("0", "5")
    await asyncio.sleep(3595)
    assert await ask(gateway) == "miss"


async def test_callers_and_contexts_are_kept_apart(rig):
    gateway = rig(cached())
    calls = [
        {},
        {"key": OTHER_KEY},
        {"api": "responses"},
        {"user": "ann"},
        {"headers": {b"x-gateway-user": b"bob"}},
        {"headers": {b"openai-beta": b"x"}},
        {"gateway": {"scope": "managers"}},
        *({"gateway": {"prompt_label": label}} for label in ("own@1", "own@2")),
        *({"gateway": {"sources": [{"id": "refunds", "version": version}]}} for version in (1, 2)),
    ]
    for expected in ("miss", "hit"):
        assert [await ask(gateway, **call) for call in calls] == [expected] * len(calls)
    assert await ask(gateway, gateway={"tags": {"team": "web"}, "priority": "batch"}) == "hit"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"target": {"model": "newer"}}, "miss"),
        ({"model": {"stop": ["END"]}}, "miss"),
        ({"model": {"max_output_tokens": 50}}, "miss"),
        ({"provider": {"base_url": SECOND}}, "miss"),
        ({"cache": {"ttl": "1m"}}, "miss"),
        ({"provider": {"api_key": "sk-rotated-0123456789", "limits": {"rpm": 99}}}, "hit"),
    ],
)
async def test_a_policy_change_retires_only_the_answers_it_could_change(rig, tmp_path, change, expected):
    gateway = rig(cached())
    await ask(gateway)
    (tmp_path / "new.yaml").write_text(json.dumps(cached(**change)))
    gateway.runtime.policy = load_policy(tmp_path / "new.yaml")
    assert await ask(gateway) == expected


async def test_shared_answers_cross_users_but_a_stored_response_does_not(rig):
    gateway = rig(cached(cache={"shared": True}))
    for fields, second in [({}, "hit"), ({"api": "responses", "store": False}, "hit"), ({"api": "responses"}, "miss")]:
        assert [await ask(gateway, user=user, **fields) for user in ("ann", "bob", "ann")] == ["miss", second, "hit"]
    assert await ask(gateway, key=OTHER_KEY, user="ann") == "miss"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"temperature": None}, "temperature"),
        ({"temperature": 0.1}, "temperature"),
        ({"temperature": False}, "temperature"),
        ({"headers": {b"cache-control": b"max-age=0, No-Store"}}, "no-store"),
        ({"web_search_options": {}}, "server_tools"),
        ({"api": "responses", "tools": [{"type": "mcp"}]}, "server_tools"),
        ({"api": "responses", "input": [{"type": "item_reference", "id": "msg_1"}]}, "provider_state"),
        ({"api": "responses", "prompt": {"id": "pmpt_1"}}, "provider_state"),
        ({"api": "embeddings", "input": [{"image": "x"}]}, "input"),
    ],
)
async def test_a_bypass_says_why(rig, fields, reason):
    gateway = rig(cached())
    for _ in range(2):
        headers = (await gateway.call(**{"temperature": 0, **fields})).reply_headers
        assert (headers["x-gateway-cache"], headers["x-gateway-cache-reason"]) == ("bypass", reason)
    assert len(gateway.heard) == 2


async def test_a_model_can_opt_other_temperatures_in_or_have_no_cache(rig):
    gateway = rig(cached(cache={"any_temperature": True}))
    assert [await ask(gateway, temperature=value) for value in (None, 0, 1, None)] == ["miss", "miss", "miss", "hit"]
    assert await ask(rig(policy_for(FIRST))) is None


async def test_no_cache_replaces_the_entry(rig):
    gateway = rig(cached())
    gateway.script("first", says_json(chat_body("old")), says_json(chat_body("new")))
    assert [await ask(gateway), await ask(gateway, headers={b"cache-control": b"no-cache"})] == ["miss", "miss"]
    assert "new" in (await gateway.call(temperature=0)).text and len(gateway.heard) == 2


@pytest.mark.parametrize(
    ("says", "stream"),
    [
        (says_error(400), False),
        (says_json({"error": {"code": 503, "message": "busy"}}), False),
        (says_json({"choices": []}), False),
        (Says([b"<html>down</html>"]), False),
        (ending("content_filter"), False),
        (ending("length"), False),
        (says_json(chat_body("x" * 2**20)), False),
        (Says(chat_events("cut")[:2]), True),
        (Says(chat_events(chat_chunk(novel="a"), chat_chunk(novel="b"))), True),
    ],
)
async def test_only_whole_answers_that_can_be_replayed_are_kept(rig, monkeypatch, says, stream):
    async def at_once(work, *arguments):  # a thread would not keep virtual time
        return work(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", at_once)
    gateway = rig(cached())
    gateway.script("first", says, says_json(chat_body()))
    assert [await ask(gateway, stream=stream), await ask(gateway), await ask(gateway)] == ["miss", "miss", "hit"]


async def test_an_answer_that_ends_at_the_callers_own_cap_is_kept(rig):
    gateway = rig(cached(model={"max_output_tokens": 10}))
    gateway.script("first", ending("length"))
    assert [await ask(gateway, max_tokens=cap) for cap in (1, 1, 99, 99)] == ["miss", "hit", "miss", "miss"]


async def test_a_fallbacks_answer_is_not_kept_but_a_weighted_twins_is(rig):
    policy = cached(FIRST, SECOND)
    gateway = rig(policy)
    gateway.script("first", says_error(500))
    assert [await ask(gateway), await ask(gateway)] == ["miss", "miss"]
    for target in policy["models"]["chat"]["targets"]:
        target["weight"] = 1
    for failing in ("first", "second"):
        gateway = rig(policy)
        gateway.script(failing, says_error(500))
        assert [await ask(gateway), await ask(gateway)] == ["miss", "hit"]


async def test_the_answer_of_a_model_that_a_budget_chose_is_not_kept(rig):
    budget = {"limit": "0.0007", "per": "day", "downgrade": {"at": "50%", "model": "small"}}
    policy = cached(tenant={"budgets": [budget]})
    small = {"provider": "first", "model": "small-1", "price": "free"}
    policy["models"]["small"] = {"targets": [small], "cache": {"ttl": "1h"}}
    gateway = rig(policy)
    await ask(gateway, max_tokens=20)
    assert [await ask(gateway, max_tokens=20, seed=1) for _ in range(2)] == ["miss", "miss"]
    assert [heard.json["model"] for heard in gateway.heard] == ["upstream", "small-1", "small-1"]


async def test_usage_that_the_first_caller_never_saw_is_there_for_the_next(rig):
    gateway = rig(cached())
    gateway.script("first", Says(CHAT_EVENTS))
    for _ in range(2):
        assert "prompt_tokens" not in (await gateway.call(temperature=0, stream=True)).text
    hit = await gateway.call(temperature=0, stream=True, stream_options={"include_usage": True})
    assert json.loads(hit.text.split("data: ")[-2])["usage"] == USAGE
    assert (len(gateway.heard), hit.record["first_token_ms"]) == (1, 0)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_an_answer_is_kept_as_cut_at_its_stop_sequence(rig, api):
    gateway = rig(cached(model={"stop": ["the"]}, kind="anthropic" if api == "messages" else "openai"))
    await ask(gateway, api, stream=True)
    hit = await gateway.call(api, temperature=0)
    assert hit.record["cache"] == "hit" and '"Hi "' in hit.text and "there" not in hit.text


async def test_a_replayed_response_can_be_continued_by_its_own_user(rig):
    gateway = rig(cached())
    gateway.script("first", says_json(response_body(response_id="resp_9")))
    assert [await ask(gateway, "responses", user="ann") for _ in range(2)] == ["miss", "hit"]
    assert (await gateway.call("responses", user="ann", previous_response_id="resp_9")).status == 200


@pytest.mark.parametrize(
    ("purge", "left"),
    [
        ({"tenant": "two"}, "abc"),
        ({"model": "chat"}, ""),
        ({"prompt": "own"}, "cd"),
        ({"prompt": "own@2"}, "acd"),
        ({"source": "refunds"}, "ab"),
        ({"source": "refunds", "tenant": "one"}, "abd"),
        ({"model": "other"}, "abcd"),
    ],
)
async def test_a_purge_removes_what_it_names(rig, purge, left):
    gateway, sources = rig(cached()), {"sources": [{"id": "refunds"}, {"id": "shipping"}]}
    calls = {
        "a": {"gateway": {"prompt_label": "own@1"}},
        "b": {"gateway": {"prompt_label": "own@2"}},
        "c": {"gateway": sources},
        "d": {"gateway": sources, "key": OTHER_KEY},
    }
    for call in calls.values():
        await ask(gateway, **call)
    assert await gateway.runtime.cache.purge(**purge) == 4 - len(left)
    assert "".join([name for name, call in calls.items() if await ask(gateway, **call) == "hit"]) == left


@pytest.mark.parametrize(
    ("api", "reason", "expected"),
    [
        *(("messages", reason, "miss") for reason in ("abort", "a_new_reason")),
        *(("chat", reason, "miss") for reason in ("pause_turn", "model_context_window_exceeded")),
        *(("messages", reason, "hit") for reason in ("stop", "length")),
        *(("chat", reason, "hit") for reason in ("end_turn", "max_tokens")),
    ],
)
async def test_a_translated_answer_is_judged_by_the_providers_own_ending(rig, api, reason, expected):
    gateway = rig(cached(kind="anthropic" if api == "chat" else "openai"))
    gateway.script("first", says_json(message_body() | {"stop_reason": reason}) if api == "chat" else ending(reason))
    assert [await ask(gateway, api, max_tokens=99) for _ in range(2)] == ["miss", expected]
