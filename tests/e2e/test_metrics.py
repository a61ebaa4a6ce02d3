import os
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.gateway import wait_for
from tests.support.policies import ADMIN_KEY, KEY, policy_for
from tests.support.prometheus import program, scrape
from tests.support.replies import says_error

REQUESTS = "gateway_requests_total"


def test_metrics_are_for_operators_and_promtool_finds_no_fault_in_them(serve, provider):
    gateway = serve(policy_for(provider.url))
    gateway.record(gateway.chat(stream=True))
    assert [gateway.get("/metrics", key).status_code for key in ("wrong", KEY, ADMIN_KEY)] == [401, 403, 200]
    command, text = [program("promtool"), "check", "metrics"], scrape(gateway).text
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_scrape_has_all_workers_calls_and_a_replaced_worker_loses_none(launch, provider, redis_server):
    budget = {"budgets": [{"limit": 5, "per": "day"}]}
    policy = policy_for(provider.url, tenant=budget, state=redis_server.url, max_prompt_labels=5)
    gateway = launch(policy, "--workers", "2")

    def call(number):
        return gateway.chat(headers={"connection": "close", "x-gateway-prompt-label": f"p{number}@1"}).status_code

    def send(numbers):
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(call, numbers)) == {200}

    wait_for(lambda: scrape(gateway).total("gateway_workers") == 2)
    send(range(100))
    wait_for(lambda: all(scrape(gateway).total(REQUESTS) == 100 for _ in range(3)))
    assert [scrape(gateway).total(REQUESTS) for _ in range(10)] == [100] * 10

    # The one that has counted more, since the kernel may give a worker hardly any calls.
    wait_for(lambda: len(gateway.logged("call")) == 100)
    [(busiest, _)] = Counter(call["replica"] for call in gateway.logged("call")).most_common(1)
    os.kill(int(busiest.rpartition(":")[2]), signal.SIGKILL)
    wait_for(lambda: len(gateway.logged("listening")) == 3)
    send(range(100, 120))

    def figures(seen):
        cost, others = round(seen.total("gateway_cost_total"), 9), seen.total(REQUESTS, prompt="other")
        return seen.total(REQUESTS), cost, len(seen.by("prompt", REQUESTS)), others

    # A worker publishes one metric after another, so a scrape can have its newest calls without their cost.
    wait_for(lambda: figures(scrape(gateway)) == (120, 0.048, 6, 115))
    wait_for(lambda: scrape(gateway).total("gateway_workers") == 2)
    wait_for(lambda: scrape(gateway).total("gateway_budget_limit") == 5)
    assert figures(scrape(gateway)) == (120, 0.048, 6, 115)

    gateway.process.terminate()
    gateway.process.wait(30)
    assert list((gateway.data_dir / "metrics").iterdir()) == []


def test_gauges_follow_a_circuit_a_refused_policy_and_an_outage_of_redis(launch, provider, backup, redis_server):
    provider.usually = says_error(500)
    policy = policy_for(provider.url, backup.url, model={"circuit": {"failures": 1}}, state=redis_server.url)
    gateway = launch(policy)
    assert gateway.chat().status_code == 200
    wait_for(lambda: scrape(gateway).by("provider", "gateway_circuit_open") == {"first": 1, "second": 0})
    seen = scrape(gateway)
    assert seen.by("provider", "gateway_fallbacks_total") == {"second": 1}
    assert [sample.value for sample in seen.samples("gateway_redis_down")] == [0]

    gateway.write("tenants: [")
    wait_for(lambda: scrape(gateway).total("gateway_policy_reload_failed") == 1)
    seen = scrape(gateway.reload(policy))
    assert seen.total("gateway_policy_reload_failed") == 0
    assert seen.total("gateway_policy_reloads_total", result="failed") == 1

    gateway.wait_as_usual_for_redis()
    redis_server.freeze()
    wait_for(lambda: scrape(gateway).total("gateway_redis_down") == 1)
