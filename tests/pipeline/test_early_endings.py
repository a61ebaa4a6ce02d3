"""What is booked for an attempt whose caller leaves, or whose process dies. 1,000 tokens of output cost 0.01."""

import asyncio
import json
from decimal import Decimal

import pytest

from gateway.upstream.capabilities import traits_of
from tests.pipeline.rig import FIRST, SECOND, Client
from tests.support.policies import policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import (
    chat_body,
    chat_chunk,
    chat_events,
    message_events,
    response_events,
    says_error,
    says_json,
    sse,
    typed,
)
from tests.wire.traffic import framed
from tests.wire.translators import Said, amazon_event

BUDGET = {"budgets": {"limit": 100, "per": "day"}}


def paused(events, before_last, seconds=2):
    return Says([*events[:-before_last], seconds, *events[-before_last:]])


def gemini_events():
    *texts, last = Said(["Hi"]).pieces("gemini")
    usage = {"usageMetadata": last.pop("usageMetadata")}
    return [framed(event) for event in (*texts, last, usage)]


def bound_of(record):
    return Decimal(record["cost_upper_bound"])


def how_it_ended(call):
    return call.record["outcome"], call.record["usage_source"], round(call.record["duration_ms"] / 1000)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ({"kind": "compatible"}, paused(chat_events("Hi"), 2)),
        ({"kind": "openai", "apis": ["responses"]}, paused(response_events("Hi"), 1)),
        ({"kind": "anthropic"}, paused(message_events("Hi"), 2)),
        ({"kind": "gemini"}, paused(gemini_events(), 1)),
        (
            {"kind": "bedrock", "region": "us-east-1"},
            paused([amazon_event(*event) for event in Said(["Hi"]).pieces("converse")], 1),
        ),
    ],
    ids=["chat", "responses", "messages", "gemini", "converse"],
)
async def test_a_finished_answer_is_read_on_for_its_usage(rig, api, provider, reply):
    gateway = rig(policy_for(FIRST, provider=provider))
    gateway.script("first", reply)
    call = await gateway.call(api, stream=True, leave_after=1)
    assert (*how_it_ended(call), call.record["output_tokens"]) == ("cancelled", "reported", 2, 20)


async def test_an_unstreamed_reply_that_is_arriving_is_read_to_its_end(rig):
    gateway, body = rig(policy_for(FIRST)), json.dumps(chat_body()).encode()
    gateway.script("first", Says([body[:20], 2, body[20:]]), Says([body[:20], HANG]))
    calls = [await gateway.call(leave_after=1) for _ in range(2)]
    assert list(map(how_it_ended, calls)) == [("cancelled", "reported", 2), ("cancelled", "estimated", 11)]


async def test_keep_alives_do_not_prolong_the_wait_for_usage_which_adds_nothing_to_the_bound(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", Says([*chat_events("Hi")[:-2], *[1, b": ping\n\n"] * 60]))
    call = await gateway.call(stream=True)
    assert how_it_ended(call) == ("ok", "estimated", 10) and bound_of(call.record) < Decimal("0.004")


async def test_the_gateway_hangs_up_as_soon_as_the_answer_turns_out_to_go_on(rig):
    gateway = rig(policy_for(FIRST, kind="anthropic"))
    more = typed("content_block_start", index=1, content_block={"type": "text", "text": ""})
    gateway.script("first", Says([*message_events("Hi")[:-2], 2, more, HANG]))
    assert how_it_ended(await gateway.call(stream=True, leave_after=1)) == ("cancelled", "estimated", 2)


@pytest.mark.parametrize(("finished", "ending"), [(1, ("estimated", 1)), (2, ("reported", 2))])
async def test_an_answer_has_finished_only_when_every_choice_has(rig, finished, ending):
    gateway = rig(policy_for(FIRST))
    choices = [{"index": index, "delta": {"content": "Hi"}, "finish_reason": "stop"} for index in range(finished)]
    gateway.script("first", Says([sse({"choices": choices}), 2, *chat_events()[-2:]]))
    assert how_it_ended(await gateway.call(stream=True, n=2, leave_after=1))[1:] == ending


async def test_a_caller_who_has_stopped_reading_does_not_hold_up_the_usage(rig, monkeypatch):
    async def write(self, data):
        await asyncio.sleep(1000 if self.text else 0)
        self.text += data.decode()

    monkeypatch.setattr(Client, "write", write)
    gateway = rig(policy_for(FIRST))
    gateway.script("first", paused(chat_events("Hi"), 2))
    call = await gateway.call(stream=True)
    assert how_it_ended(call) == ("ok", "reported", 2)
    assert call.text.count('"stop"') == 1 and call.text.endswith("[DONE]\n\n")


@pytest.mark.parametrize(
    ("target", "fields", "seconds", "tokens"),
    [
        ({}, {}, 1, 750),
        ({}, {"stream": False}, 1, 750),
        ({}, {"n": 2}, 1, 1500),
        ({}, {}, 60, 30_250),
        ({}, {"max_tokens": 2000}, 60, 2000),
        ({"max_tokens_per_second": 4000}, {}, 1, 6000),
    ],
)
async def test_the_bound_is_what_the_provider_can_have_written_by_then(rig, target, fields, seconds, tokens):
    gateway, fields = rig(policy_for(FIRST, target=target)), {"stream": True, "max_tokens": 64_000} | fields
    gateway.script("first", Says(chat_events("Once", HANG), before=0 if fields["stream"] else HANG))
    record = (await gateway.call(leave_after=seconds, **fields)).record
    assert Decimal(record["cost"]) < Decimal("0.0001")
    assert 0 < bound_of(record) - Decimal(tokens) / 100_000 < Decimal("0.001")


PROSE = "the quick brown fox "  # 5 tokens, and at most 10
STREAMS = {
    "chat": ({"kind": "compatible"}, chat_events, chat_chunk(reasoning="hm")),
    "responses": (
        {"kind": "openai", "apis": ["responses"]},
        response_events,
        typed("response.reasoning_summary_text.delta", output_index=0, summary_index=0, delta="hm"),
    ),
    "messages": (
        {"kind": "anthropic"},
        message_events,
        typed("content_block_delta", index=0, delta={"type": "thinking_delta", "thinking": "hm"}),
    ),
}


async def tokens_counted(rig, provider, events, api="chat", **fields):
    gateway = rig(policy_for(FIRST, provider=provider))
    gateway.script("first", Says(events))
    record = (await gateway.call(api, stream=True, **fields)).record
    assert record["usage_source"] == "estimated"
    return pytest.approx(float(bound_of(record)) * 100_000, abs=60)


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize("name", STREAMS)
async def test_time_in_which_the_answer_flows_hides_no_reasoning(rig, name, api):
    provider, events, summary = STREAMS[name]
    flowing = [PROSE, *[0.125, PROSE] * 480, HANG]
    assert await tokens_counted(rig, provider, events(*flowing), api, leave_after=60.001) == 4810 + 250
    paused_midway = [*flowing[:321], 20, *flowing[:321], HANG]
    assert await tokens_counted(rig, provider, events(*paused_midway), api, leave_after=60.001) == 3220 + 10_250
    reasoning = [PROSE, *[0.125, summary] * 480, HANG]
    assert await tokens_counted(rig, provider, events(*reasoning), api, leave_after=60.001) == 30_250


@pytest.mark.parametrize(
    ("steps", "fields", "tokens"),
    [
        (["1 2 3 4 5 6 7 8 9 0 ", 0.125] * 80, {}, 1600 + 310),
        ([PROSE, 0.125] * 80, {"n": 2}, 10_500),
        ([PROSE, *[0.125, b": processing\n\n"] * 80], {}, 5250),
    ],
    ids=["a token a byte", "another choice may be reasoning", "comments"],
)
async def test_a_flowing_answer_is_still_bounded(rig, steps, fields, tokens):
    assert await tokens_counted(rig, {}, chat_events(*steps, HANG), leave_after=10, **fields) == tokens


async def test_time_spent_waiting_for_a_slow_caller_may_hide_anything(rig, monkeypatch):
    monkeypatch.setattr(Client, "write", lambda self, data: asyncio.sleep(0.5))
    assert await tokens_counted(rig, {}, chat_events(*[PROSE] * 100), leave_after=10) == 5250


async def test_a_finished_answer_without_usage_counts_little_more_than_its_text(rig):
    *events, _usage, end = chat_events(PROSE, *[0.125, PROSE] * 99)
    assert await tokens_counted(rig, {"kind": "compatible"}, [*events, end]) == 1000


@pytest.mark.parametrize(("model", "tokens"), [("qwen3", 2000), ("gpt-5", 10_000)])
async def test_a_whole_reply_without_usage_hides_reasoning_only_if_its_model_does(rig, model, tokens):
    gateway = rig(policy_for(FIRST, kind="compatible", target={"model": model}))
    gateway.script("first", says_json(chat_body(PROSE * 100, usage=None), before=20))
    assert float(bound_of((await gateway.call()).record)) * 100_000 == pytest.approx(tokens, abs=60)


@pytest.mark.parametrize("searches", [0, 3])
async def test_only_the_searches_that_a_stream_announced_are_counted(rig, searches):
    gateway = rig(policy_for(FIRST, target={"price": {"input": 0, "output": 0, "web_search": 10}}))
    search = typed("response.output_item.added", output_index=1, item={"type": "web_search_call"})
    gateway.script("first", Says(response_events("Hi", *[search] * searches, HANG)))
    call = await gateway.call("responses", stream=True, tools=[{"type": "web_search"}], leave_after=60)
    assert bound_of(call.record) == searches * Decimal("0.01")


async def test_a_search_that_the_translation_drops_leaves_the_input_as_reported(rig):
    gateway = rig(policy_for(FIRST, kind="anthropic"))
    gateway.script("first", Says(message_events("Hi", HANG)))
    tools = [{"type": "web_search", "external_web_access": False}]
    call = await gateway.call("responses", stream=True, instructions="word" * 10_000, tools=tools, leave_after=1)
    assert bound_of(call.record) == Decimal("0.0002") + Decimal("0.0075")


async def test_the_bound_covers_a_provider_that_is_faster_than_expected(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", Says(chat_events("word" * 5000, HANG)))
    record = (await gateway.call(stream=True, leave_after=1)).record
    assert record["output_tokens"] == 5000 and Decimal("0.1") < bound_of(record) < Decimal("0.101")


async def test_the_bound_takes_the_input_as_reported_with_its_cache_reads(rig):
    gateway = rig(policy_for(FIRST, kind="anthropic"))
    usage = {"input_tokens": 0, "cache_read_input_tokens": 10_000, "output_tokens": 1}
    gateway.script("first", Says([typed("message_start", message={"usage": usage}), *message_events("Hi", HANG)[1:]]))
    call = await gateway.call("messages", stream=True, system="word" * 10_000, max_tokens=64_000, leave_after=1)
    assert bound_of(call.record) == Decimal("0.002") + Decimal("0.0075")
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    searching = await gateway.call("messages", stream=True, system="word" * 10_000, tools=tools, leave_after=1)
    assert bound_of(searching.record) > Decimal("0.1")


@pytest.mark.parametrize(
    ("finishes", "tenant", "stream", "ending"),
    [
        ("all", BUDGET, True, ("reported", 40)),
        ("all", None, True, ("estimated", 1)),
        ("unstreamed", BUDGET, False, ("reported", 40)),
        ("unstreamed", BUDGET, True, ("estimated", 1)),
        ("none", BUDGET, False, ("estimated", 1)),
    ],
)
async def test_a_budget_gets_the_real_cost_where_hanging_up_would_stop_nothing(rig, finishes, tenant, stream, ending):
    gateway = rig(policy_for(FIRST, target={"finishes_abandoned_calls": finishes}, tenant=tenant))
    gateway.script("first", Says(chat_events("a", 20, "b", 20)) if stream else says_json(chat_body(), before=40))
    assert how_it_ended(await gateway.call(stream=stream, leave_after=1)) == ("cancelled", *ending)


async def test_such_a_provider_is_also_read_on_after_a_stop_sequence(rig):
    gateway = rig(policy_for(FIRST, target={"finishes_abandoned_calls": "all"}, tenant=BUDGET))
    gateway.script("first", Says(chat_events("Yes.END", 3, "secret")))
    call = await gateway.call(stream=True, stop="END")
    assert how_it_ended(call) == ("ok", "reported", 3) and call.record["stop_fired"]
    assert "secret" not in call.text and call.text.endswith("[DONE]\n\n")


async def test_no_attempt_follows_for_a_caller_who_has_left(rig):
    gateway = rig(policy_for(FIRST, SECOND, target={"finishes_abandoned_calls": "all"}, tenant=BUDGET))
    gateway.script("first", says_error(503, before=5))
    call = await gateway.call(leave_after=1)
    assert (call.record["outcome"], call.providers) == ("cancelled", ["first"])


@pytest.mark.parametrize(
    ("url", "model", "traits"),
    [
        ("https://api.openai.com/v1", "gpt-5", (500, "none")),
        ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b", (3000, "all")),
        ("https://openrouter.ai/api/v1", "openai/gpt-oss-120b", (3000, "unstreamed")),
        ("https://openrouter.ai/api/v1", "anthropic/claude-opus-4.6", (500, "unstreamed")),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-flash", (1000, "all")),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "openai.gpt-oss-120b", (1000, "all")),
        ("https://vllm-1.us-east-1.elb.amazonaws.com/v1", "qwen3", (500, "none")),
    ],
)
async def test_a_hosts_traits(rig, url, model, traits):
    [target] = rig(policy_for(url, kind="compatible")).runtime.policy.models["chat"].targets
    assert traits_of(target, model)[1:] == traits


async def test_a_short_call_writes_one_journal_line(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", Says(chat_events("Hi", 1.5)))
    await gateway.call(stream=True)
    await asyncio.sleep(60)
    assert len(gateway.books.begun) == 1


@pytest.mark.parametrize("text", ["word" * 25, ""], ids=["streaming", "reasoning unseen"])
async def test_the_journal_keeps_up_with_an_hour_long_stream_in_few_lines(rig, text):
    gateway = rig(policy_for(FIRST, target={"max_output_tokens": 10_000_000}))
    gateway.script("first", Says(chat_events("Hi", *[1, chat_chunk(content=text)] * 3500)))
    call = asyncio.create_task(gateway.call(stream=True))
    await asyncio.sleep(0.9)
    for second in range(3500):
        line = gateway.books.begun[-1]
        assert line["outcome"] == "lost"
        assert line["output_tokens"] >= (second - 1) * len(text) / 4 / 1.2 - 50
        assert (second + 1) * (50 if text else 500) <= bound_of(line) * 100_000 <= (second + 3) * 750
        await asyncio.sleep(1)
    await call
    assert len(gateway.books.begun) < 60


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_with_no_usage_a_translated_reply_shows_the_ledgers_estimate(rig, api, stream):
    gateway, text = rig(policy_for(FIRST, kind="compatible")), "Hello there. " * 30
    events = chat_events(text)
    gateway.script("first", Says([*events[:-2], events[-1]]) if stream else says_json(chat_body(text, usage=None)))
    call = await gateway.call(api, stream=stream, **{"max_tokens" if api == "messages" else "max_output_tokens": 20})
    documents = [json.loads(line.removeprefix("data: ")) for line in call.text.splitlines() if "usage" in line]
    usage = documents[-1].get("response", documents[-1])["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (call.record["input_tokens"], 20)
    assert call.record["output_tokens"] == 20
