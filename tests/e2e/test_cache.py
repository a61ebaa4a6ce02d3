import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import wait_for
from tests.support.policies import policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import HELLO, chat_body, says_json
from tests.wire.replay.samples import SAMPLES

CACHE = {"cache": {"ttl": "1h"}}


def through_the_sdk(gateway, api, stream):
    """What an application reads from the reply."""
    ask = {"model": "chat", "extra_body": {"temperature": 0}}
    if api == "messages":
        resource, final, ask = gateway.anthropic.messages, "get_final_message", ask | {"max_tokens": 99}
    elif api == "responses":
        resource, final = gateway.openai.responses, "get_final_response"
    else:
        resource, final = gateway.openai.chat.completions, "get_final_completion"
        ask |= {"stream_options": {"include_usage": True}} if stream else {}
    ask["input" if api == "responses" else "messages"] = HELLO
    if not stream:
        return plain(resource.create(**ask).to_dict(warnings=False))
    with resource.stream(**ask) as events:
        return plain(getattr(events, final)().to_dict(warnings=False))


def plain(value):
    """Without what the SDKs add to a streamed reply."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items() if item is not None and name != "index"}
    return [plain(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("stored_from_a_stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_hit_equals_the_original_either_way(serve, provider, api, stored_from_a_stream):
    whole, events = SAMPLES[api]
    provider.usually = Says(events) if stored_from_a_stream else says_json(whole)
    gateway = serve(policy_for(provider.url, kind="anthropic" if api == "messages" else "openai", model=dict(CACHE)))
    replies = [through_the_sdk(gateway, api, stream) for stream in (stored_from_a_stream, False, True)]
    assert (replies, len(provider.heard)) == ([plain(whole)] * 3, 1)


def test_large_calls_and_batches_are_cached(serve, provider):
    gateway = serve(policy_for(provider.url, model=dict(CACHE)))
    provider.queue = [says_json(chat_body("long " * 100_000))]
    ask = {"temperature": 0, "messages": [{"role": "user", "content": "a  b " * 100_000}]}
    assert [gateway.chat(**ask, stream=it).headers["x-gateway-cache"] for it in (False, True)] == ["miss", "hit"]

    def embeddings(heard):
        data = [{"index": n, "embedding": [int(text)] * 256} for n, text in enumerate(heard.json["input"])]
        return says_json({"data": data, "usage": {"prompt_tokens": 9}})

    provider.usually = embeddings
    for numbers in (range(0, 1000, 2), range(1000)):
        reply = gateway.post("/v1/embeddings", {"model": "chat", "input": [str(number) for number in numbers]})
        assert [item["embedding"][0] for item in json.loads(reply.content)["data"]] == list(numbers)
    assert len(provider.heard[-1].json["input"]) == 500


def test_replicas_share_one_call_and_outlive_each_other_and_redis(launch_several, provider, redis_server):
    replicas = launch_several(2, policy_for(provider.url, model=CACHE, cache_store=redis_server.url))
    go = threading.Event()
    provider.queue = [says_json(chat_body(), before=go), says_json({}, before=HANG)]

    def lookups():
        return redis_server.client.info("commandstats").get("cmdstat_hget", {}).get("calls", 0)

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(replica.chat, temperature=0) for replica in replicas * 4]
        wait_for(lambda: lookups() > 3)
        go.set()
        assert sorted(call.result().headers["x-gateway-cache"] for call in calls) == ["hit"] * 7 + ["miss"]
        assert len(provider.heard) == 1

        pool.submit(replicas[0].chat, temperature=0, seed=1)
        wait_for(lambda: len(provider.heard) == 2)
        replicas[0].kill()
        assert replicas[1].chat(temperature=0, seed=1).headers["x-gateway-cache"] == "miss"

    replicas[1].wait_as_usual_for_redis()
    redis_server.freeze()
    reply = replicas[1].chat(temperature=0)
    assert (reply.status_code, reply.headers["x-gateway-cache"]) == (200, "miss")


@pytest.mark.parametrize("first", range(3))
def test_a_translated_gemini_answer_is_replayed_in_each_framing(serve, provider, first):
    gateway = serve(policy_for(provider.url, model=dict(CACHE)))
    methods = ["generateContent", "streamGenerateContent?alt=sse", "streamGenerateContent"]
    ask = {"contents": [{"parts": [{"text": "Hello"}]}], "generationConfig": {"temperature": 0}}
    gateway.post(f"/v1beta/models/chat:{methods[first]}", ask)
    whole, events, array = (gateway.post(f"/v1beta/models/chat:{method}", ask) for method in methods)
    assert [whole.json()] == [json.loads(events.text.removeprefix("data:"))] == array.json()
    assert (whole.json()["candidates"][0]["content"]["parts"], len(provider.heard)) == ([{"text": "Hi there"}], 1)
