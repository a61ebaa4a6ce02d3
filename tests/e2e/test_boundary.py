"""What crosses the gateway in each direction, and what does not."""

import gzip
import json
import ssl

import pytest
import trustme

from gateway.server.encodings import zstd
from tests.support.gateway import error_of
from tests.support.policies import KEY, OTHER_KEY, PRICE, policy_for
from tests.support.provider import PROVIDER_KEY, Provider, Says
from tests.support.replies import HELLO, chat_body, chat_events, fitting_reply, says_error, says_json, sse


def test_a_body_passes_untouched_but_for_the_gateways_own_fields(serve, provider):
    rest = b'"messages":[],"z":{"b": 1, "a": 1.10},"seed":123456789012345678901234567890'
    gateway = serve(policy_for(provider.url))
    gateway.post("/v1/chat/completions", b'{"model":"chat","gateway":{"user":"u1"},' + rest + b"}")
    assert provider.heard[0].raw == b'{"model":"upstream",' + rest + b"}"


def test_only_listed_headers_reach_the_provider(serve, provider):
    gateway = serve(policy_for(provider.url, provider={"headers": {"OpenAI-Project": "ours"}}))
    sent = {"cookie": "a=1", "openai-project": "theirs", "x-gateway-user": "u1", "x-forwarded-host": "example.org"}
    gateway.chat(headers={**sent, "x-api-key": KEY, "openai-beta": "new"})
    heard = provider.heard[0].headers
    assert set(heard) - {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"} == {
        "authorization",
        "openai-beta",
        "openai-project",
    }
    assert (heard["authorization"], heard["openai-project"]) == (f"Bearer {PROVIDER_KEY}", "ours")


def test_a_provider_without_a_key_is_not_sent_the_callers(serve, provider):
    serve(policy_for(provider.url, kind="compatible", provider={"api_key": None})).chat()
    assert KEY not in str(provider.heard[0].headers) and "authorization" not in provider.heard[0].headers


def test_beta_flags_of_caller_and_policy_are_merged(serve, provider):
    gateway = serve(policy_for(provider.url, kind="anthropic", provider={"headers": {"anthropic-beta": "own-3,new-2"}}))
    headers = {"anthropic-beta": "alpha-1, new-2", "anthropic-version": "2026-10-21"}
    gateway.post("/v1/messages", {"model": "chat", "messages": HELLO, "context_management": {}}, headers=headers)
    [heard] = provider.heard
    assert (heard.headers["anthropic-beta"], heard.headers["anthropic-version"]) == (
        "alpha-1,new-2,own-3",
        "2026-10-21",
    )
    assert (heard.json["context_management"], heard.json["max_tokens"]) == ({}, 128_000)


def test_secrets_cookies_and_text_stay_out_of_replies_logs_and_records(serve, provider):
    echo = {"set-cookie": "s=1", "x-echo": PROVIDER_KEY, "x-request-id": PROVIDER_KEY, "x-should-retry": "true"}
    provider.queue = [
        says_json(chat_body("A private answer"), headers=echo),
        says_error(400, "invalid_request_error", f"A private prompt, sent with {PROVIDER_KEY}", headers=echo),
        says_error(401, "invalid_api_key", f"Wrong key {PROVIDER_KEY[:12]}***"),
        Says(chat_events("So far", sse({"error": {"message": f"Lost {PROVIDER_KEY}"}}))),
    ]
    gateway = serve(policy_for(f"http://localhost:{provider.port}"))
    private = [{"role": "user", "content": "A private prompt"}]
    responses = [gateway.chat(messages=private, stream=stream) for stream in (False, False, False, True)]
    assert [error_of(response) for response in responses[1:3]] == [(400, None), (502, "provider_auth")]
    assert responses[1].headers["x-should-retry"] == "false"
    shown = "".join(response.text + str(response.headers.multi_items()) for response in responses)
    assert PROVIDER_KEY[:12] not in shown and "cookie" not in shown + str(provider.heard[1].headers)
    ids = [response.headers["x-gateway-request-id"] for response in responses]
    gateway.logged_call(responses[-1])
    assert [line["request_id"] for line in gateway.logged("call") if line["request_id"] in ids] == ids
    kept = gateway.log + str([gateway.record(response) for response in responses])
    assert not [text for text in (PROVIDER_KEY, KEY, "A private") if text in kept]
    assert error_of(gateway.get(f"/gateway/requests/{ids[0]}", OTHER_KEY)) == (404, "not_found")


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_requests_and_replies(serve, provider, encoding, compress):
    headers = {"content-encoding": encoding}
    provider.queue = [
        Says([compress(json.dumps(chat_body()).encode())], headers=headers),
        Says([compress(b"".join(chat_events("Hi there")))], headers=headers),
    ]
    gateway = serve(policy_for(provider.url))
    for stream in (False, True):
        body = compress(json.dumps({"model": "chat", "messages": HELLO, "stream": stream}).encode())
        response = gateway.post("/v1/chat/completions", body, headers=headers)
        assert "Hi there" in response.text and "content-encoding" not in response.headers
        assert gateway.record(response)["cost"] == "0.0004"


@pytest.mark.parametrize("name", ["gpt-/../../files", "gpt-?x=1", "gpt-#", "gpt-%2e%2e", "gpt- x", "gpt-\\x", "gpt-é"])
def test_a_models_name_cannot_choose_the_path(serve, provider, name):
    policy = policy_for(provider.url, kind="azure", provider={"api_version": "v7"})
    policy["models"] = {"gpt-*": {"targets": [{"provider": "first", "price": PRICE}]}}
    gateway = serve(policy)
    assert error_of(gateway.chat(model=name)) == (400, "invalid_request")
    gateway.post("/v1/chat/completions?api-version=1", {"model": "gpt-a/b", "messages": HELLO})
    assert [heard.path for heard in provider.heard] == ["/openai/deployments/gpt-a%2Fb/chat/completions?api-version=v7"]


def test_tls_is_verified_and_a_private_authority_can_be_trusted(serve, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Provider(fitting_reply, context) as provider:
        refused = serve(policy_for(provider.url)).chat()
        assert "certificate is not trusted" in refused.text and refused.headers["x-gateway-cost"] == "0"
        assert serve(policy_for(provider.url, provider={"ca_file": str(tmp_path / "ca.pem")})).chat().is_success


def test_the_environments_proxy_is_used_except_where_it_is_excluded(launch, provider, backup):
    policy = policy_for("http://127.0.0.1:1", provider.url)
    policy["models"]["direct"] = {"targets": [policy["models"]["chat"]["targets"].pop()]}
    gateway = launch(policy, environ={"HTTP_PROXY": backup.url, "NO_PROXY": f"127.0.0.1:{provider.port}"})
    assert gateway.chat().is_success and gateway.chat(model="direct").is_success
    assert [heard.path for heard in backup.heard] == ["http://127.0.0.1:1/v1/chat/completions"]
    assert len(provider.heard) == 1
