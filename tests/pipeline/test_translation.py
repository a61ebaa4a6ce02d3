import json

import pytest

from tests.pipeline.rig import FIRST, SECOND, THIRD
from tests.support.policies import policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import HELLO, says_error, says_json
from tests.wire.translators import SIGNATURE, Said, amazon_event

TITAN, COHERE = "amazon.titan-embed-text-v2:0", "cohere.embed-english-v3"
CAP = "x-gateway-max-output-tokens"


def across(*kinds, **options):
    policy = policy_for(*(FIRST, SECOND, THIRD)[: len(kinds)], **options)
    for provider, kind in zip(policy["providers"].values(), kinds, strict=True):
        provider["kind"] = kind
    return policy


async def test_a_target_that_cannot_honour_a_call_costs_it_no_attempt(rig):
    gateway = rig(across("openai", "anthropic", "openai", model={"retry": {"attempts": 2}}))
    gateway.script("first", says_error(503))
    call = await gateway.call(n=2)
    assert (call.status, call.providers) == (200, ["first", "third"])


async def test_with_no_target_left_the_field_is_named(rig):
    call = await rig(across("anthropic", "gemini")).call(logit_bias={"1": 5})
    assert (call.error, call.record["outcome"]) == ((400, "invalid_request"), "refused")
    assert json.loads(call.text)["error"]["param"] == "logit_bias"


async def test_only_the_target_that_demands_a_cap_is_sent_one_and_its_drops_are_listed(rig):
    gateway = rig(across("openai", "anthropic"))
    direct = await gateway.call(temperature=0.5)
    assert not {CAP, "x-gateway-dropped"} & set(direct.reply_headers)
    assert gateway.heard[0].json == {"model": "upstream", "messages": HELLO, "temperature": 0.5}
    gateway.script("first", says_error(503))
    call = await gateway.call(temperature=0.5, headers={b"openai-beta": b"x", b"anthropic-beta": b"y"})
    assert (call.reply_headers[CAP], call.reply_headers["x-gateway-dropped"]) == ("128000", "temperature")
    assert gateway.heard[-1].json["max_tokens"] == 128_000
    assert [name for name in gateway.heard[-1].headers if name.endswith(("-beta", "-version"))] == ["anthropic-version"]


@pytest.mark.parametrize(("model", "status"), [({}, 200), ({"default_output_tokens": 4096}, 400)])
async def test_a_demanded_cap_exceeds_a_rate_limit_only_if_the_policy_wrote_it(rig, model, status):
    limited = {"limits": {"tpm": 4000}, "token_counting": "reserved"}
    assert (await rig(across("anthropic", provider=limited, model=model)).call()).status == status


async def test_a_translated_response_is_not_kept_for_a_later_turn(rig):
    gateway = rig(across("anthropic"))
    first = await gateway.call("responses")
    assert (first.status, first.record["attempts"][0]["response_id"]) == (200, None)
    assert (await gateway.call("responses", conversation="conv_1")).error == (400, "invalid_request")


@pytest.mark.parametrize(("url", "is_shared"), [(FIRST, True), (SECOND, False)], ids=["another key", "another host"])
async def test_signatures_are_shared_only_between_keys_of_one_service(rig, url, is_shared):
    policy = policy_for(FIRST, url, kind="anthropic", tenant={"providers": ["second"]})
    gateway, reply = rig(policy), Said(["Hi"], thought="Hm.").whole("messages")
    for host in ("first", "second"):
        gateway.script(host, says_json(reply))
    history = [*HELLO, {"role": "assistant", "content": reply["content"]}, *HELLO]
    call = await gateway.call("messages", max_tokens=9, messages=history)
    assert (SIGNATURE in gateway.heard[0].raw.decode(), json.loads(call.text) == reply) == (is_shared, is_shared)


async def test_a_second_provider_gets_and_gives_the_same_bytes_where_nothing_is_signed(rig):
    gateway = rig(across("anthropic", "anthropic", tenant={"providers": ["second"]}))
    gateway.script("second", said := says_json(Said(["Hi"]).whole("messages")))
    call = await gateway.call("messages", max_tokens=9)
    assert call.text.encode() == said.steps[0] and json.dumps(HELLO).encode() in gateway.heard[0].raw


async def test_a_binary_stream_survives_any_split(rig):
    raw = b"".join(amazon_event(*piece) for piece in Said([" ", "a\n", "{b"]).pieces("converse"))
    gateway = rig(across("bedrock"))
    gateway.script("first", Says([raw[at : at + 1] for at in range(len(raw))]))
    call = await gateway.call(stream=True)
    assert (call.record["outcome"], call.record["output_tokens"]) == ("ok", 20) and "{b" in call.text


async def test_a_budget_does_not_move_a_call_to_a_model_that_would_refuse_it(rig):
    budget = {"limit": 1, "per": "day", "downgrade": {"at": "0.01%", "model": "cheap"}}
    policy = across("openai", "anthropic", tenant={"budgets": budget})
    policy["models"]["cheap"] = {"targets": [policy["models"]["chat"]["targets"].pop() | {"price": "free"}]}
    gateway = rig(policy)
    calls = [await gateway.call(**fields) for fields in ({}, {}, {"n": 2})]
    assert [call.providers for call in calls] == [["first"], ["second"], ["first"]]
    assert "x-gateway-downgraded-from" not in calls[2].reply_headers


def titan(heard):
    return says_json({"embedding": [float(heard.json["inputText"])], "inputTextTokenCount": 1000})


def embedding(**options):
    return across("bedrock", target={"model": TITAN}, **options)


async def spent(gateway):
    (standing,) = await gateway.runtime.admission.budgets.statuses(gateway.runtime.policy.tenants["one"])
    return standing.spent, standing.held


def vectors(call):
    return [entry["embedding"][0] for entry in json.loads(call.text)["data"]]


async def test_a_split_batch_is_paced_as_that_many_requests_and_paid_for_once(rig):
    tenant = {"budgets": {"limit": 1, "per": "day"}, "limits": {"rpm": 1, "concurrency": 1}}
    gateway = rig(embedding(provider={"limits": {"rpm": 60, "concurrency": 1}}, tenant=tenant))
    gateway.script("first", titan)
    call = await gateway.call("embeddings", input=list("1234"))
    assert vectors(call) == [1, 2, 3, 4] and gateway.times[-1] - gateway.times[0] >= 3
    assert [call.record[name] for name in ("input_tokens", "cost", "usage_source")] == [4000, "0.008", "reported"]
    assert await spent(gateway) == (8_000_000, 0)


async def test_the_requests_before_a_failed_one_are_paid_for(rig):
    gateway = rig(embedding(tenant={"budgets": {"limit": 1, "per": "day"}}))
    gateway.script("first", titan, titan, says_json({"message": "Malformed."}, 400))
    call = await gateway.call("embeddings", input=list("1234"))
    assert (call.status, call.record["cost"], len(gateway.heard)) == (400, "0.004", 3)
    assert await spent(gateway) == (4_000_000, 0)


async def test_the_request_that_a_caller_leaves_is_estimated(rig):
    gateway = rig(embedding())
    gateway.script("first", titan, Says([], before=HANG))
    record = (await gateway.call("embeddings", input=list("1234"), leave_after=1)).record
    assert (record["outcome"], record["usage_source"]) == ("cancelled", "estimated") and record["input_tokens"] > 1000


async def test_a_batch_that_finds_no_room_halfway_is_a_429_with_its_cost(rig):
    gateway = rig(embedding(provider={"limits": {"rpm": 1}}))
    gateway.script("first", titan)
    call = await gateway.call("embeddings", input=list("12"))
    assert (call.error, call.record["cost"]) == ((429, "rate_limited"), "0.002")


async def test_a_batch_is_bounded(rig):
    gateway = rig(embedding())
    call = await gateway.call("embeddings", input=["1"] * 257)
    assert call.error == (400, "invalid_request") and "takes 256" in call.text and not gateway.heard


async def test_only_the_texts_that_the_cache_lacks_are_translated(rig):
    gateway = rig(embedding(model={"cache": {"ttl": "1h"}}))
    gateway.script("first", titan)
    await gateway.call("embeddings", input=list("12"))
    assert vectors(await gateway.call("embeddings", input=list("231"))) == [2, 3, 1]
    assert [heard.json["inputText"] for heard in gateway.heard] == list("123")


async def test_coheres_usage_is_read_from_a_header(rig):
    gateway = rig(across("bedrock", target={"model": COHERE}))
    gateway.script("first", says_json({"embeddings": [[0.5]]}, headers={"x-amzn-bedrock-input-token-count": "77"}))
    call = await gateway.call("embeddings")
    assert (call.record["input_tokens"], call.record["usage_source"]) == (77, "reported")
    assert json.loads(call.text)["usage"]["prompt_tokens"] == 77


SIGNED_IN_CHAT = {
    "signed text": {"reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": SIGNATURE}]},
    "encrypted": {"reasoning_details": [{"type": "reasoning.encrypted", "data": SIGNATURE}]},
    "on a call": {"tool_calls": [{"id": "a", "extra_content": {"google": {"thought_signature": SIGNATURE}}}]},
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("signed", SIGNED_IN_CHAT.values(), ids=SIGNED_IN_CHAT)
@pytest.mark.parametrize("issuer", ["first", "second"])
async def test_two_chat_providers_each_get_only_their_own_signatures(rig, issuer, signed, stream):
    def only(provider):
        return rig(across("compatible", "compatible", tenant={"providers": [provider]}))

    gateway, holder = only(issuer), "delta" if stream else "message"
    reply = {"choices": [{holder: {"role": "assistant", **signed}, "finish_reason": "stop"}]}
    gateway.script(issuer, Says([b"data: %b\n\n" % json.dumps(reply).encode()]) if stream else says_json(reply))
    text = (await gateway.call(stream=stream)).text
    turn = json.loads(text.removeprefix("data: ").partition("\n")[0])["choices"][0][holder]
    for provider in ("first", "second"):
        gateway = only(provider)
        await gateway.call(messages=[*HELLO, turn, *HELLO])
        got = gateway.heard[-1]
        assert (got.json["messages"][1] == {"role": "assistant", **signed}) == (provider == issuer)
        assert (SIGNATURE.encode() in got.raw) == (provider == issuer) and b"gwseal" not in got.raw


async def test_only_plain_names_are_listed_as_dropped(rig):
    call = await rig(across("anthropic")).call(**{"思考": False, "a\r\nb": 0, "enable_thinking": False})
    assert call.reply_headers["x-gateway-dropped"] == "enable_thinking"
