"""The official SDKs, changed only in base URL and key."""

import json

import anthropic
import openai
import pytest

from tests.support.policies import policy_for
from tests.support.provider import PROVIDER_KEY, RESET, Says
from tests.support.replies import HELLO, chat_events, message_events, response_events, says_error, typed


def test_chat(serve, provider):
    gateway = serve(policy_for(provider.url))
    raw = gateway.openai.chat.completions.with_raw_response.create(model="chat", messages=HELLO)
    assert (raw.parse().choices[0].message.content, raw.parse().model) == ("Hi there", "upstream-2026")
    names = ("provider", "model", "attempts", "cost")
    assert [raw.headers[f"x-gateway-{name}"] for name in names] == ["first", "upstream", "1", "0.0004"]
    assert (provider.heard[0].path, provider.heard[0].json["model"]) == ("/v1/chat/completions", "upstream")


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
def test_a_chat_stream_is_metered_and_shows_usage_only_when_asked(serve, provider, options):
    gateway = serve(policy_for(provider.url))
    stream = gateway.openai.chat.completions.create(model="chat", messages=HELLO, stream=True, stream_options=options)
    chunks = list(stream)
    assert "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices) == "Hi there"
    assert any(chunk.usage for chunk in chunks) == bool(options and options["include_usage"])
    assert provider.heard[0].json["stream_options"] == {"include_usage": True}
    record = gateway.record(stream.response)
    assert (record["cost"], record["usage_source"], record["finish_reason"]) == ("0.0004", "reported", "stop")
    assert record["first_token_ms"] <= record["duration_ms"] and "x-gateway-cost" not in stream.response.headers


def test_responses(serve, provider):
    client = serve(policy_for(provider.url)).openai
    assert client.responses.create(model="chat", input="Hello").output_text == "Hi there"
    with client.responses.stream(model="chat", input="Hello") as stream:
        assert stream.get_final_response().output_text == "Hi there"


def test_embeddings(serve, provider):
    raw = serve(policy_for(provider.url)).openai.embeddings.with_raw_response.create(model="chat", input="Hello")
    assert (raw.parse().data[0].embedding, raw.headers["x-gateway-cost"]) == ([0.5, -0.25], "0.0002")


def test_messages(serve, provider):
    client = serve(policy_for(provider.url, kind="anthropic")).anthropic
    assert client.messages.create(model="chat", max_tokens=9, messages=HELLO).content[0].text == "Hi there"
    with client.messages.stream(model="chat", max_tokens=9, messages=HELLO) as stream:
        assert stream.get_final_text() == "Hi there"
    assert (provider.heard[0].path, provider.heard[0].headers["x-api-key"]) == ("/v1/messages", PROVIDER_KEY)


def test_counting_tokens_is_free_and_is_estimated_where_the_target_cannot(serve, provider):
    client = serve(policy_for(provider.url, kind="anthropic")).anthropic
    raw = client.messages.with_raw_response.count_tokens(model="chat", messages=HELLO)
    assert (raw.parse().input_tokens, raw.headers["x-gateway-cost"]) == (42, "0")
    serve(policy_for(provider.url, kind="compatible"))
    long = [{"role": "user", "content": "word " * 400}]
    assert client.messages.count_tokens(model="chat", messages=long).input_tokens == 504
    assert len(provider.heard) == 1


def test_each_sdk_lists_the_tenants_own_models(serve, provider):
    policy = policy_for(provider.url, tenant={"models": ["chat", "org/gpt-x"]})
    policy["models"] |= {name: {"targets": policy["models"]["chat"]["targets"]} for name in ("private", "org/*")}
    gateway = serve(policy)
    for client in (gateway.openai, gateway.anthropic):
        assert [model.id for model in client.models.list()] == ["chat", "org/gpt-x"]
        assert client.models.retrieve("org/gpt-x").id == "org/gpt-x"


@pytest.mark.parametrize(
    ("version", "chat_path", "responses_path"),
    [
        (None, "/openai/v1/chat/completions", "/openai/v1/responses"),
        ("v7", "/openai/deployments/upstream/chat/completions?api-version=v7", "/openai/responses?api-version=v7"),
    ],
)
def test_azure(serve, provider, version, chat_path, responses_path):
    client = serve(policy_for(provider.url, kind="azure", provider={"api_version": version})).openai
    client.chat.completions.create(model="chat", messages=HELLO)
    client.responses.create(model="chat", input="Hello")
    assert [heard.path for heard in provider.heard] == [chat_path, responses_path]
    assert provider.heard[0].headers["api-key"] == PROVIDER_KEY and "authorization" not in provider.heard[0].headers


def test_the_sdks_own_retries_do_not_multiply_the_gateways(serve, provider):
    provider.usually = says_error(500)
    client = serve(policy_for(provider.url, model={"retry": {"attempts": 3, "base": "1ms"}})).openai
    with pytest.raises(openai.InternalServerError, match="It broke"):
        client.chat.completions.create(model="chat", messages=HELLO)
    assert len(provider.heard) == 3


def read_chat(gateway):
    return list(gateway.openai.chat.completions.create(model="chat", messages=HELLO, stream=True))


def read_responses(gateway):
    return list(gateway.openai.responses.create(model="chat", input="Hello", stream=True))


def read_messages(gateway):
    return list(gateway.anthropic.messages.create(model="chat", max_tokens=9, messages=HELLO, stream=True))


STREAMS = pytest.mark.parametrize(
    ("kind", "events", "read"),
    [
        ("openai", chat_events, read_chat),
        ("openai", response_events, read_responses),
        ("anthropic", message_events, read_messages),
    ],
    ids=["chat", "responses", "messages"],
)


@STREAMS
@pytest.mark.parametrize("ending", [[], [RESET], [typed("error", error={"type": "api_error", "message": "Oh."})]])
def test_a_stream_that_stops_short_raises_and_is_never_spliced(serve, provider, backup, kind, events, read, ending):
    steps = events("Half", None)
    provider.usually = Says([*steps[: steps.index(None)], *ending])
    gateway = serve(policy_for(provider.url, backup.url, kind=kind))
    with pytest.raises((openai.APIError, anthropic.APIError), match="Provider first"):
        read(gateway)
    assert backup.heard == []


@STREAMS
def test_heartbeats_fill_a_silence_and_the_sdks_ignore_them(serve, provider, kind, events, read):
    provider.queue = [Says(events("Hi ", "there")), Says(events("Hi ", 0.2, "there"), before=0.2)]
    gateway = serve(policy_for(provider.url, kind=kind, heartbeat="20ms"))
    assert read(gateway) == read(gateway)


def test_the_spend_command_shows_what_the_calls_cost(launch, provider):
    gateway = launch(policy_for(provider.url))
    gateway.openai.chat.completions.create(model="chat", messages=HELLO)
    read_chat(gateway)
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0
    [row] = json.loads(gateway.run("spend", "--format", "json"))
    assert (row["tenant"], row["requests"], row["input_tokens"], row["cost"]) == ("one", 2, 200, "0.0008")
