import openai
import pytest

from tests.support.gateway import error_of
from tests.support.policies import KEY, OTHER_KEY, policy_for
from tests.support.provider import Says
from tests.support.replies import response_body, response_events, says_error, says_json


def follow_up(gateway, response_id, **options):
    return gateway.post("/v1/responses", {"model": "chat", "previous_response_id": response_id}, **options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_follow_up_goes_to_the_provider_that_keeps_the_response(serve, provider, backup, stream):
    kept = f"resp_kept_{stream}"
    provider.queue = [says_error(503)]
    backup.queue = [Says(response_events("Hi", response_id=kept)) if stream else says_json(response_body("Hi", kept))]
    gateway = serve(policy_for(provider.url, backup.url, model={"retry": {"attempts": 2, "base": "1ms"}}))
    gateway.post("/v1/responses", {"model": "chat", "input": "Hello", "stream": stream})
    assert follow_up(gateway, kept).headers["x-gateway-provider"] == "second"
    assert error_of(follow_up(gateway, kept, key=OTHER_KEY)) == (404, "not_found")
    backup.usually = says_error(503)
    assert follow_up(gateway, kept).status_code == 503 and len(provider.heard) == 1


def test_the_other_routes_follow_the_same_rule_and_bill_nothing_twice(serve, provider, backup):
    provider.queue = [says_error(503)]
    backup.usually = says_json(response_body("Hi", "resp_routes"))
    gateway = serve(policy_for(provider.url, backup.url))
    responses = gateway.openai.responses
    responses.create(model="chat", input="Hello")
    retrieved = responses.with_raw_response.retrieve("resp_routes", include=["reasoning.encrypted_content"])
    assert (retrieved.parse().output_text, retrieved.headers["x-gateway-cost"]) == ("Hi", "0")
    compacted = responses.with_raw_response.compact(model="chat", previous_response_id="resp_routes")
    assert compacted.headers["x-gateway-cost"] == "0.0004"
    responses.cancel("resp_routes")
    responses.delete("resp_routes")
    assert [(heard.method, heard.path) for heard in backup.heard[1:]] == [
        ("GET", "/v1/responses/resp_routes?include%5B%5D=reasoning.encrypted_content"),
        ("POST", "/v1/responses/compact"),
        ("POST", "/v1/responses/resp_routes/cancel"),
        ("DELETE", "/v1/responses/resp_routes"),
    ]
    with pytest.raises(openai.NotFoundError):
        gateway.openai.with_options(api_key=OTHER_KEY).responses.retrieve("resp_routes")
    assert (len(provider.heard), len(backup.heard)) == (1, 5)


def test_a_long_query_is_the_callers_fault_and_not_the_providers(serve, provider):
    provider.usually = says_json(response_body("Hi", "resp_query"))
    responses = serve(policy_for(provider.url)).openai.responses
    responses.create(model="chat", input="Hello")
    with pytest.raises(openai.BadRequestError, match="query"):
        responses.retrieve("resp_query", extra_query={"after": "a" * 3000})
    assert len(provider.heard) == 1


def test_a_conversation_belongs_to_the_first_tenant_that_names_it(serve, provider):
    gateway, body = serve(policy_for(provider.url)), {"model": "chat", "conversation": {"id": "conv_1"}}
    assert gateway.post("/v1/responses", body).is_success
    assert error_of(gateway.post("/v1/responses", {**body, "conversation": "conv_1"}, OTHER_KEY)) == (404, "not_found")


def test_the_holder_is_still_known_after_a_restart(launch, provider, backup):
    provider.queue = [says_error(503), says_json(response_body("Hi", "resp_2"))]
    provider.usually = provider.queue[1]
    gateway = launch(policy_for(provider.url, backup.url))
    gateway.post("/v1/responses", {"model": "chat", "input": "Hello"})
    gateway.post("/v1/responses", talk := {"model": "chat", "conversation": "conv_1"})
    gateway.kill()
    gateway.start()
    assert [gateway.post("/v1/responses", talk, key).status_code for key in (OTHER_KEY, KEY)] == [404, 200]
    assert follow_up(gateway, "resp_1").headers["x-gateway-provider"] == "second"
