import asyncio

import httpx
import pytest

from tests.pipeline.rig import FIRST, SECOND
from tests.support.policies import policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import chat_body, chat_chunk, fitting_reply, message_events, says_error, says_json, typed

SPEND_LIMIT = {"type": "rate_limit_error", "message": "x", "details": {"error_code": "enforced_spend_limit_reached"}}
OVERLOADED = typed("error", error={"type": "overloaded_error", "message": "Busy"})


def throttled(headers=None):
    return says_error(429, "rate_limit_exceeded", headers=headers)


@pytest.mark.parametrize(
    ("failure", "providers"),
    [
        *((says_error(status), ["first", "second", "first"]) for status in (408, 429, 500, 503, 529)),
        (httpx.ConnectError("refused"), ["first", "second", "first"]),
        (httpx.ReadError("broke"), ["first", "second", "first"]),
        (says_error(429, "RESOURCE_EXHAUSTED", "Quota hit for this minute"), ["first", "second", "first"]),
        (says_error(429, "insufficient_quota"), ["first", "second"]),
        (says_json({"error": SPEND_LIMIT}, 429), ["first", "second"]),
        (says_error(429, "rate_limit_exceeded", "Request too large for this model"), ["first", "second"]),
        (says_error(400, "invalid_request_error", "Your credit balance is too low"), ["first", "second"]),
        *((says_error(status, "refused"), ["first", "second"]) for status in (401, 402, 403)),
        (says_error(404, "model_not_found"), ["first", "second"]),
        *((says_error(status, "invalid_request_error"), ["first"]) for status in (400, 404, 409, 413, 422)),
        (says_json({"error": {"message": "Bad tool", "status_code": 400}}), ["first"]),
    ],
)
async def test_only_what_can_succeed_is_tried_again(rig, failure, providers):
    gateway = rig(policy_for(FIRST, SECOND))
    gateway.script("first", failure)
    gateway.script("second", failure)
    call = await gateway.call()
    assert (call.providers, call.record["outcome"], call.record["cost"]) == (providers, "error", "0")
    assert call.reply_headers["x-should-retry"] == "false"
    assert call.reply_headers["x-gateway-attempts"] == str(len(providers))


async def test_the_next_target_is_tried_at_once_and_repeats_back_off(rig):
    gateway = rig(policy_for(FIRST, SECOND, model={"retry": {"attempts": 6, "base": "1s", "cap": "5s"}}))
    gateway.script("first", says_error(500))
    gateway.script("second", says_error(500))
    await gateway.call()
    assert gateway.times == [0, 0, 0.5, 1.5, 3.5, 6]  # half of 1, 2, 4 and 5, since the injected chance is a half


async def test_each_wait_obeys_the_newest_hint(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", throttled({"retry-after": "1"}), throttled({"retry-after": "4"}), fitting_reply)
    assert (await gateway.call()).status == 200
    assert gateway.times == pytest.approx([0, 1, 5], abs=0.01)


@pytest.mark.parametrize(
    ("failure", "wait"),
    [
        (throttled({"retry-after-ms": "750"}), 0.75),
        (throttled({"retry-after": "Fri, 15 Jan 2027 08:00:30 GMT"}), 30),
        (says_json({"error": {"details": [{"@type": "x/google.rpc.RetryInfo", "retryDelay": "2.75s"}]}}, 429), 2.75),
        (throttled({"retry-after": "-1"}), 0.25),
        (throttled({"retry-after": "nan"}), 0.25),
    ],
)
async def test_a_hint_is_read_in_any_form_and_junk_is_ignored(rig, failure, wait):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", failure, fitting_reply)
    await gateway.call()
    assert gateway.times == pytest.approx([0, wait], abs=0.01)


async def test_a_hint_past_the_deadline_is_handed_to_the_caller_and_pauses_the_target(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", throttled({"retry-after": "86400"}), fitting_reply)
    told, held_back = await gateway.call(), await gateway.call()
    assert (told.error, told.reply_headers["retry-after"], gateway.now()) == ((429, None), "86400", 0)
    assert (held_back.error, held_back.reply_headers["x-should-retry"]) == ((429, "rate_limited"), "true")
    await asyncio.sleep(60)
    assert (await gateway.call()).status == 200 and gateway.times == [0, 60]


async def test_retries_are_paced_like_first_attempts(rig):
    gateway = rig(policy_for(FIRST, provider={"limits": {"rpm": 20}}))
    gateway.script("first", says_error(500), fitting_reply)
    call = await gateway.call()
    assert gateway.times == pytest.approx([0, 3], abs=0.1) and call.record["waited_for"] == "provider first rpm"


async def test_a_stream_falls_back_until_its_first_content_and_opens_once(rig):
    gateway = rig(policy_for(FIRST, SECOND, kind="anthropic"))
    gateway.script("first", Says([*message_events()[:2], typed("ping"), 1, OVERLOADED]))
    call = await gateway.call("messages", stream=True)
    assert (call.providers, call.text.count("event: message_start"), "Busy" in call.text) == (
        ["first", "second"],
        1,
        False,
    )


async def test_after_content_a_failure_is_one_error_event_of_the_providers_own_type(rig):
    gateway = rig(policy_for(FIRST, SECOND, kind="anthropic"))
    gateway.script("first", Says([*message_events("Half")[:3], 1, OVERLOADED]))
    call = await gateway.call("messages", stream=True)
    assert (call.providers, call.text.count("event: error"), call.text.count("overloaded_error")) == (["first"], 1, 1)
    assert (call.record["outcome"], call.record["usage_source"], call.record["status"]) == ("error", "estimated", 200)


async def test_each_attempt_starts_from_the_untouched_request(rig):
    policy = policy_for(FIRST, SECOND, provider={"kind": "compatible"}, target={"max_stops": 0})
    policy["models"]["chat"]["max_output_tokens"] = 50
    gateway = rig(policy)
    gateway.script("first", says_error(503))
    await gateway.call(stop=["A"], messages=[])
    assert [heard.json for heard in gateway.heard] == [
        {"model": "upstream", "messages": [], "max_tokens": 50},
        {"model": "upstream", "messages": [], "stop": ["A"], "max_completion_tokens": 50},
    ]


async def test_a_policys_stop_never_causes_a_400(rig):
    def takes_no_stops(heard):
        refusal = says_error(400, "unsupported_parameter", "Unsupported parameter: 'stop'")
        return refusal if "stop" in heard.json else says_json(chat_body("Yes. END more"))

    gateway = rig(policy_for(FIRST, model={"stop": [" END"], "retry": {"attempts": 1}}))
    gateway.script("first", takes_no_stops)
    calls = [await gateway.call() for _ in range(2)]
    assert [(len(call.providers), '"Yes."' in call.text) for call in calls] == [(2, True), (1, True)]


@pytest.mark.parametrize(("model", "sent"), [("o4-mini", None), ("openai/gpt-5.5", None), ("gpt-4o", ["END"])])
async def test_models_known_to_take_no_stops_are_sent_none(rig, model, sent):
    gateway = rig(policy_for(FIRST, target={"model": model}, model={"stop": ["END"]}))
    await gateway.call()
    assert gateway.heard[0].json.get("stop") == sent


async def test_an_attempt_is_in_the_journal_before_it_is_sent_and_an_abandoned_one_is_costed(rig):
    gateway = rig(policy_for(FIRST, SECOND))
    gateway.script("first", Says([chat_chunk(role="assistant"), HANG]))
    call = await gateway.call(stream=True)
    lines = [(line["outcome"], line["cost"]) for line in gateway.books.begun]
    assert list(dict.fromkeys(lines)) == [("lost", "0.000012"), ("lost", "0.000024")]
    assert (call.record["cost"], call.record["usage_source"]) == ("0.000412", "estimated")


@pytest.mark.parametrize(("priority", "status", "waited"), [("interactive", 429, 0), ("batch", 200, 200)])
async def test_a_hint_of_minutes_is_waited_out_only_by_a_batch_call(rig, priority, status, waited):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", throttled({"retry-after": "200"}), fitting_reply)
    call = await gateway.call(gateway={"priority": priority})
    assert (call.status, round(gateway.now())) == (status, waited)


async def test_an_unusable_reply_that_was_billed_is_not_bought_again(rig):
    gateway = rig(policy_for(FIRST))
    gateway.script("first", says_json(chat_body(choices=[])))
    call = await gateway.call()
    assert (call.error, call.record["cost"]) == ((502, "provider_error"), "0.0004")


async def test_a_failed_call_keeps_its_tenants_slot_for_its_fallback(rig):
    gateway = rig(policy_for(FIRST, SECOND, tenant={"limits": {"concurrency": 1}}, model={"max_wait": "3s"}))
    gateway.script("first", says_error(500, before=1), says_json(chat_body(), before=20))
    failed, waiting = await asyncio.gather(gateway.call(), gateway.call())
    assert (failed.providers, failed.record["duration_ms"], waiting.status) == (["first", "second"], 1000, 200)
