import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import error_of, wait_for
from tests.support.policies import KEY, OTHER_KEY, policy_for
from tests.support.replies import chat_body, says_error, says_json

FAILED = "policy reload failed; the last good policy stays"


def test_an_edit_applies_unasked_and_a_faulty_one_changes_nothing(launch, provider):
    gateway = launch(policy_for(provider.url))
    new_key = "gw-rotated-0123456789abcdef"
    rotated = policy_for(provider.url, tenant={"keys": [{"key": new_key, "name": "2027"}]})
    gateway.write(rotated)
    wait_for(lambda: gateway.chat(new_key).is_success)
    assert error_of(gateway.chat(KEY)) == (401, "invalid_key")
    for count, policy in enumerate(["models: [", rotated | {"currency": "EUR"}], 1):
        gateway.write(policy)
        wait_for(lambda count=count: len(gateway.logged(FAILED)) == count)
    assert "`currency` cannot change" in gateway.logged(FAILED)[-1]["faults"][0]
    assert gateway.record(gateway.chat(new_key), new_key)["key_name"] == "2027"


def test_a_call_in_flight_finishes_under_the_policy_that_it_began_with(serve, provider, backup):
    reloaded = threading.Event()
    provider.usually = says_error(503, before=reloaded)
    gateway = serve(policy_for(provider.url, backup.url))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(gateway.chat)
        wait_for(lambda: provider.heard)
        serve(policy_for(provider.url, target={"price": "free"}))
        reloaded.set()
    assert (call.result().headers["x-gateway-provider"], call.result().headers["x-gateway-cost"]) == (
        "second",
        "0.0004",
    )


def test_a_tenants_providers_bind_its_fallbacks(serve, provider, backup):
    provider.usually = says_error(503)
    gateway = serve(
        policy_for(provider.url, backup.url, tenant={"providers": ["first"]}, model={"retry": {"base": "1ms"}})
    )
    assert gateway.chat().status_code == 503 and backup.heard == []
    assert gateway.chat(OTHER_KEY).headers["x-gateway-provider"] == "second"


def test_a_call_is_priced_by_the_name_sent_and_the_tier_served(serve, provider):
    provider.queue = [
        says_json(chat_body(model="upstream-2031-01-01", service_tier="default")),
        says_json(chat_body(service_tier="flex")),
    ]
    tiers = {"priority": {"input": 4, "output": 20}, "flex": {"input": 1, "output": 5}}
    gateway = serve(policy_for(provider.url, target={"price": {"input": 2, "output": 10, "service_tiers": tiers}}))
    assert [gateway.chat(service_tier="priority").headers["x-gateway-cost"] for _ in range(2)] == ["0.0004", "0.0002"]
