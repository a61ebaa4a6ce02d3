import pytest

from tests.support.policies import KEY, policy_for
from tests.support.replies import response_body, says_json


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_deleted_response_is_not_served_from_the_cache(launch, provider, redis_server, on_redis):
    def ask():
        reply = gateway.post("/v1/responses", {"model": "chat", "input": "Hello", "temperature": 0})
        return reply.headers["x-gateway-cache"], reply.json()["id"]

    state = {"state": redis_server.url} if on_redis else {}
    gateway = launch(policy_for(provider.url, model={"cache": {"ttl": "1h"}}, **state))
    deleted = {"id": "resp_1", "object": "response", "deleted": True}
    provider.queue = [says_json(body) for body in (response_body(), deleted, response_body(response_id="resp_2"))]
    assert [ask(), ask()] == [("miss", "resp_1"), ("hit", "resp_1")]
    assert gateway.http.delete("/v1/responses/resp_1", headers={"x-api-key": KEY}).is_success
    assert [ask(), ask()] == [("miss", "resp_2"), ("hit", "resp_2")]
