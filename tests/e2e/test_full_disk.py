"""A gateway whose journal cannot be written. A limit on the size of its files stands in for a full disk."""

import json
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import error_of, wait_for
from tests.support.policies import policy_for
from tests.support.postgres import running_postgres
from tests.support.replies import chat_body, says_json

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")

NEARLY_FULL = 512 * 1024  # Less than the journal wants to see free, and enough for the log.


def limit_files(gateway, size):
    for line in gateway.logged("listening"):
        resource.prlimit(line["pid"], resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def totals(gateway):
    [row] = json.loads(gateway.run("spend", "--format", "json"))
    return row["requests"], row["cost"]


def stop_after_a_call_that_ends_without_a_disk(gateway, provider):
    """Return the exit code."""
    disk_is_gone = threading.Event()
    provider.queue = [says_json(chat_body(), before=disk_is_gone)]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(gateway.chat)
        wait_for(lambda: provider.heard)
        limit_files(gateway, 0)
        disk_is_gone.set()
        assert answer.result().status_code == 200
    gateway.process.terminate()
    return gateway.process.wait(60)


def test_readiness_fails_and_no_call_is_sent_until_there_is_room(launch, provider):
    gateway = launch(policy_for(provider.url))
    limit_files(gateway, NEARLY_FULL)
    wait_for(lambda: error_of(gateway.get("/readyz")) == (503, "ledger_unavailable"))
    assert error_of(gateway.chat()) == (503, "ledger_unavailable")
    assert gateway.get("/healthz").is_success and not provider.heard
    limit_files(gateway, resource.RLIM_INFINITY)
    wait_for(lambda: gateway.get("/readyz").is_success)
    assert gateway.chat().status_code == 200
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0
    assert totals(gateway) == (2, "0.0004")


def test_a_stop_without_a_disk_loses_nothing_if_postgresql_is_there(launch, provider):
    with running_postgres() as server:
        gateway = launch(policy_for(provider.url, ledger=server.new_schema()))
        assert stop_after_a_call_that_ends_without_a_disk(gateway, provider) == 0
        assert totals(gateway) == (1, "0.0004")


def test_the_exit_code_says_that_records_were_lost(launch, provider):
    assert stop_after_a_call_that_ends_without_a_disk(launch(policy_for(provider.url)), provider) == 1


def test_the_supervisors_exit_code_says_so_too(launch, provider, redis_server):
    gateway = launch(policy_for(provider.url, state=redis_server.url), "--workers", "2")
    wait_for(lambda: len(gateway.logged("listening")) == 2)
    assert stop_after_a_call_that_ends_without_a_disk(gateway, provider) == 1


def test_the_cache_answers_nobody_meanwhile_and_sdks_are_told_to_retry(launch, provider):
    gateway = launch(policy_for(provider.url, model={"cache": {"ttl": "1h"}}))
    assert [gateway.chat(temperature=0).headers["x-gateway-cache"] for _ in range(2)] == ["miss", "hit"]
    limit_files(gateway, NEARLY_FULL)
    wait_for(lambda: not gateway.get("/readyz").is_success)
    refused = gateway.chat(temperature=0)
    assert (*error_of(refused), refused.headers["x-should-retry"]) == (503, "ledger_unavailable", "true")
