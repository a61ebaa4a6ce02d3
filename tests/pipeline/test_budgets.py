import asyncio
import json
import re

import pytest

from tests.pipeline.rig import FIRST, SECOND
from tests.support.policies import policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import chat_body, chat_events, chat_usage, response_body, says_error, says_json

LONG_ANSWER = says_json(chat_body(usage=chat_usage(10, 1000)), before=1)  # costs 0.01002
OVER = (402, "budget_exceeded")


def capped(limit, *urls, target=None, **budget):
    return policy_for(*(urls or [FIRST]), target=target, tenant={"budgets": {"limit": limit, "per": "day", **budget}})


async def test_a_burst_cannot_overspend(rig):
    gateway = rig(capped("0.035"))
    gateway.script("first", LONG_ANSWER)
    calls = await asyncio.gather(*(gateway.call(max_tokens=1000) for _ in range(20)))
    assert sorted(call.error for call in calls) == [(200, None)] * 3 + [OVER] * 17


@pytest.mark.parametrize("ceiling", [False, True])
async def test_a_refusal_gives_the_largest_max_tokens_that_fits(rig, ceiling):
    gateway = rig(policy_for(FIRST) if ceiling else capped("0.02", name="trial"))
    fields = {"n": 2, "gateway": {"max_cost": "0.02"} if ceiling else None}
    refused = await gateway.call(max_tokens=5000, **fields)
    fits = int(re.search(r"max_tokens of (\d+) would fit", refused.text)[1])
    assert [(await gateway.call(max_tokens=cap, **fields)).status for cap in (fits + 1, fits)] == [402, 200]
    if not ceiling:
        message = json.loads(refused.text)["error"]["message"]
        assert 'daily budget "trial" of tenant one has 0.02 USD left. It resets at 2027-01-16T00:00:00+00:00' in message


async def test_zero_allows_a_free_target_but_not_its_paid_fallback(rig):
    gateway = rig(capped(0, FIRST, SECOND, target={"price": "free"}))
    assert (await gateway.call()).status == 200
    gateway.script("first", says_error(503))
    assert set((await gateway.call()).providers) == {"first"}


async def test_a_cheaper_target_serves_when_the_first_does_not_fit(rig):
    gateway = rig(capped("0.02", FIRST, SECOND, target={"price": {"input": 20, "output": 100}}))
    assert (await gateway.call(max_tokens=1000)).providers == ["second"]


@pytest.mark.parametrize(("count", "status"), [("cost", 200), ("upper_bound", 402)])
async def test_counting_upper_bounds_makes_cancelling_no_way_round(rig, count, status):
    gateway = rig(capped("0.015", count=count))
    gateway.script("first", Says(chat_events("a", HANG)), LONG_ANSWER)
    await gateway.call(stream=True, max_tokens=1000, leave_after=1)
    assert (await gateway.call(max_tokens=1000)).status == status


async def test_a_budget_that_only_warns_says_so_in_a_header(rig):
    gateway = rig(capped("0.01", on_limit="warn"))
    gateway.script("first", LONG_ANSWER)
    warnings = [(await gateway.call()).reply_headers.get("x-gateway-budget-warning") for _ in range(2)]
    assert warnings == [None, "the daily budget of tenant one"]


async def test_near_the_limit_calls_move_to_a_cheaper_model_but_never_to_a_dearer_one(rig):
    policy = capped("0.02", FIRST, SECOND, downgrade={"at": "50%", "model": "small"})
    small = policy["models"]["chat"]["targets"].pop() | {"model": "small-1", "price": {"input": "0.1", "output": 1}}
    policy["models"] |= {"small": {"targets": [small]}, "local": {"targets": [small | {"price": "free"}]}}
    gateway = rig(policy)
    gateway.script("first", LONG_ANSWER)
    calls = [await gateway.call(max_tokens=1000, model=model) for model in ("chat", "chat", "local")]
    assert [(call.record["model"], call.reply_headers.get("x-gateway-downgraded-from")) for call in calls] == [
        ("chat", None),
        ("small", "chat"),
        ("local", None),
    ]
    assert (await gateway.call("embeddings")).record["model"] == "chat"


@pytest.mark.parametrize(("fields", "status"), [({}, 200), ({"modalities": ["text", "audio"]}, 402)])
async def test_the_hold_covers_audio_only_where_a_call_can_have_it(rig, fields, status):
    gateway = rig(capped("0.02", target={"price": {"input": 2, "output": 10, "output_audio": 80}}))
    assert (await gateway.call(max_tokens=1000, **fields)).status == status


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"service_tier": "flex"}, 200),
        ({"service_tier": "priority"}, 402),
        ({"serviceTier": "priority", "service_tier": "default"}, 402),
        ({"service_tier": "SERVICE_TIER_PRIORITY"}, 402),
        ({"service_tier": "ultrafast", "speed": "fast"}, 402),
        ({"generationConfig": {"responseModalities": ["TEXT"]}, "service_tier": "default"}, 200),
        ({"generationConfig": {"responseModalities": ["TEXT", "AUDIO"]}, "service_tier": "default"}, 402),
        ({"generation_config": {"response_modalities": ["AUDIO"]}, "service_tier": "default"}, 402),
    ],
)
async def test_the_hold_covers_a_dearer_tier_or_medium_however_it_is_asked_for(rig, fields, status):
    tiers = {"priority": {"input": 4, "output": 25}, "ultrafast": {"input": 8, "output": 60}}
    if "speed" in fields:
        del tiers["priority"]
    price = {"input": 2, "output": 10, "output_audio": 80, "service_tiers": tiers}
    assert (await rig(capped("0.02", target={"price": price})).call(max_tokens=1000, **fields)).status == status


@pytest.mark.parametrize(("ceiling", "providers"), [("0.015", ["first"]), ("0.025", ["first", "second"])])
async def test_max_cost_allows_for_an_abandoned_attempt_being_billed_in_full(rig, ceiling, providers):
    gateway = rig(policy_for(FIRST, SECOND, model={"timeouts": {"attempt": "5s"}}))
    gateway.script("first", says_json(chat_body(), before=HANG))
    gateway.script("second", LONG_ANSWER)
    call = await gateway.call(max_tokens=1000, gateway={"max_cost": ceiling})
    assert call.providers == providers and float(call.record["cost_upper_bound"]) <= float(ceiling)


def message(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"tools": [{"type": "a_tool_from_next_year"}]}, "tools"),
        ({"tools": [{"googleSearch": {}}]}, "tools"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "context_management"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"id": "msg_1"}]}, "item_reference"),
        (message({"type": "file", "file": {"file_id": "file-1"}}), "file_id"),
        (message({"type": "document", "source": {"type": "url", "url": "https://a.invalid/b.pdf"}}), "document"),
        ({"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}, "audio"),
        (message({"type": "tool_use", "input": {"file_id": "ours"}}), None),
        ({"tools": [{"type": "function"}, {"name": "a", "input_schema": {}}, {"type": "bash_20250124"}]}, None),
    ],
)
async def test_a_tenant_can_be_denied_what_a_hold_cannot_bound(rig, fields, named):
    call = await rig(policy_for(FIRST, tenant={"deny": ["server_tools", "provider_context"]})).call(**fields)
    assert (call.status, f"Remove `{named}`" in call.text) == ((403, True) if named else (200, False))


async def test_a_follow_up_counts_the_response_that_it_continues(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", says_json(response_body() | {"usage": {"input_tokens": 150_000, "output_tokens": 20}}))
    await gateway.call("responses")
    follow_up = {"previous_response_id": "resp_1", "max_output_tokens": 100, "gateway": {"max_cost": "0.3"}}
    assert (await gateway.call("responses", **follow_up)).error == (402, "max_cost_exceeded")
