"""Two replicas behind nginx, with Redis, PostgreSQL and Prometheus, as plain processes."""

import contextlib
import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import openai
import pytest

from tests.deploy.servers import running_nginx, shipped
from tests.support.gateway import Gateway, error_of, wait_for
from tests.support.policies import ADMIN_KEY, KEY, OTHER_KEY, policy_for
from tests.support.postgres import running_postgres
from tests.support.prometheus import Prometheus
from tests.support.provider import HANG, Provider, Says
from tests.support.redis_server import RedisServer
from tests.support.replies import HELLO, chat_events, fitting_reply, says_error
from tests.support.together import start_together

SCRAPE_KEY = "gw-scrape-0123456789abcdef"
CALLERS = 8


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        provider, redis, postgres = start(Provider(fitting_reply)), start(RedisServer()), start(running_postgres())
        policy = policy_for(provider.url, model={"retry": {"attempts": 1}}, tenant={"limits": {"concurrency": 100}})
        policy |= shipped("policy/gateway.yaml") | {"shutdown_delay": "1s"}
        environ = {"REDIS_URL": redis.url, "LEDGER_URL": postgres.url(), "ADMIN_KEY": ADMIN_KEY}
        environ["SCRAPE_KEY"] = SCRAPE_KEY
        replicas = start_together(stack, *(Gateway(folder / name, policy, environ=environ) for name in "ab"))
        ports = [replica.port for replica in replicas]
        prometheus = start(Prometheus(folder, ports, SCRAPE_KEY))
        url = start(running_nginx(folder, ports))
        yield SimpleNamespace(provider=provider, replicas=replicas, prometheus=prometheus, url=url)


@pytest.fixture
def site(shared_site):
    """With both replicas up, whatever an earlier test did to them."""
    for replica in shared_site.replicas:
        if replica.process.poll() is not None:
            replica.start()
    return shared_site


def open_stream(sdk, text):
    return sdk.chat.completions.create(model="chat", messages=[{"role": "user", "content": text}], stream=True)


def text_of(stream):
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def post(site, key=OTHER_KEY, **fields):
    body, headers = {"model": "chat", "messages": HELLO, **fields}, {"authorization": f"Bearer {key}"}
    return httpx.post(f"{site.url}/v1/chat/completions", json=body, headers=headers, timeout=60)


def test_a_rolling_restart_under_streaming_load_fails_no_call_and_repeats_none(site, monkeypatch):
    monkeypatch.setattr(site.provider, "usually", Says(chat_events(*["word ", 0.04] * 5)))
    numbers, answers, stop = itertools.count(), [], threading.Event()

    def keep_calling():
        # A client each: in a shared pool, one thread can close the connection that another has just begun to use.
        with openai.OpenAI(base_url=f"{site.url}/v1", api_key=KEY, max_retries=0, timeout=60) as sdk:
            while not stop.is_set():
                answers.append(text_of(open_stream(sdk, f"load {next(numbers)}")))

    def let_calls_pass():
        goal = len(answers) + 3 * CALLERS
        wait_for(lambda: len(answers) >= goal or any(caller.done() for caller in callers))

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(keep_calling) for _ in range(CALLERS)]
        try:
            for replica in site.replicas:
                # A long stream keeps the replica up, refusing calls, for a good while after its delay.
                release = threading.Event()
                with httpx.Client(timeout=60) as direct:
                    site.provider.usually = held_when_asked(site.provider.usually, release)
                    body = {"model": "chat", "messages": [{"role": "user", "content": "hold"}], "stream": True}
                    path, headers = f"{replica.url}/v1/chat/completions", {"authorization": f"Bearer {OTHER_KEY}"}
                    with direct.stream("POST", path, json=body, headers=headers) as held:
                        let_calls_pass()
                        replica.process.terminate()
                        wait_for(lambda replica=replica: error_of(replica.chat(OTHER_KEY)) == (503, "draining"))
                        let_calls_pass()
                        release.set()
                        assert held.read().endswith(b"[DONE]\n\n")
                assert replica.process.wait(30) == 0
                assert not list((replica.data_dir / "journals").iterdir())
                replica.start()
                wait_for(lambda replica=replica: replica.get("/readyz").is_success)
            let_calls_pass()
        finally:
            stop.set()
        for caller in callers:
            caller.result()

    sent = next(numbers)
    assert answers == ["word " * 5] * sent
    heard = Counter(request.json["messages"][0]["content"] for request in site.provider.heard)
    assert [heard[f"load {number}"] for number in range(sent)] == [1] * sent
    report = json.loads(wait_for(lambda: spend_when_complete(site, sent)))
    assert [row["output_tokens"] for row in report] == [20 * sent]


def held_when_asked(usual, release):
    def reply(request):
        if b'"hold"' in request.raw:
            return Says(chat_events("first", release, " and last"))
        return usual(request) if callable(usual) else usual

    return reply


def spend_when_complete(site, calls):
    report = site.replicas[0].get("/admin/spend?tenant=one", ADMIN_KEY)
    return sum(row["requests"] for row in report.json()) == calls and report.text


def test_prometheus_scrapes_both_replicas_and_loads_the_rules(site):
    assert {post(site).status_code for _ in range(4)} == {200}
    query = "count by (instance) (gateway_requests_total) and on (instance) up == 1"
    wait_for(lambda: len(site.prometheus.query(query)) == 2)
    assert site.prometheus.http.get("/api/v1/rules").json()["data"]["groups"]


@pytest.mark.parametrize("status", [500, 503])
def test_nginx_passes_a_providers_failure_on_without_repeating_the_call(site, status):
    site.provider.queue, before = [says_error(status, message="Overloaded.")], len(site.provider.heard)
    answer = post(site)
    assert (answer.status_code, answer.headers["x-should-retry"]) == (status, "false")
    assert "Overloaded." in answer.text and len(site.provider.heard) == before + 1


def test_nginx_holds_back_no_event_and_passes_a_hang_up_on(site):
    site.provider.queue = [Says(chat_events("first", HANG))]
    body, headers = {"model": "chat", "messages": HELLO, "stream": True}, {"authorization": f"Bearer {OTHER_KEY}"}
    with httpx.stream("POST", f"{site.url}/v1/chat/completions", json=body, headers=headers, timeout=30) as stream:
        assert any("first" in line for line in stream.iter_lines())
    assert site.provider.heard[-1].hung_up.wait(30)


def test_nginx_takes_a_body_past_its_own_default_limit(site):
    large = [{"role": "user", "content": "word " * 600_000}]
    assert post(site, messages=large).status_code == 200
    assert error_of(post(site, "unknown", messages=large)) == (401, "invalid_key")


def test_nginx_does_not_repeat_a_call_whose_replica_dies(site):
    site.provider.queue, before = [Says([], before=HANG)], len(site.provider.heard)
    first, second = site.replicas
    second.kill()
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(post, site)
        wait_for(lambda: len(site.provider.heard) > before)
        second.start()
        first.kill()
        assert call.result().status_code == 502
    assert len(site.provider.heard) == before + 1
    assert [post(site).status_code for _ in range(2)] == [200, 200]
    second.kill()
    nobody = post(site)
    assert (nobody.status_code, nobody.headers["x-should-retry"]) == (503, "true")
    assert "No replica" in nobody.json()["error"]["message"]
