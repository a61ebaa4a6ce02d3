"""Starting, stopping and dying."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.gateway import COMMAND, error_of, wait_for
from tests.support.policies import ADMIN_KEY, policy_for
from tests.support.provider import HANG, Says
from tests.support.replies import HELLO, chat_events


def open_stream(gateway):
    return gateway.openai.chat.completions.create(model="chat", messages=HELLO, stream=True)


def test_what_keeps_it_from_starting_is_said_plainly(running_gateway, tmp_path):
    def complaint(*arguments):
        paths = ["--policies", str(running_gateway.policy_file), "--data-dir", str(tmp_path)]
        done = subprocess.run([COMMAND, "serve", *paths, *arguments], capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stderr

    assert "Try another --host or --port" in complaint("--port", str(running_gateway.port))
    assert "Set `state" in complaint("--workers", "2")
    assert "gateway init" in complaint("--policies", str(tmp_path / "absent"))


def test_sigterm_lets_calls_finish_and_a_second_one_ends_and_books_the_rest(launch, provider):
    signalled = threading.Event()
    provider.queue = [Says(chat_events("short", signalled, " and whole")), Says(chat_events("endless", HANG))]
    gateway = launch(policy_for(provider.url))
    short, endless = open_stream(gateway), open_stream(gateway)
    gateway.process.terminate()
    wait_for(lambda: gateway.get("/readyz").status_code == 503)
    refused = gateway.chat()
    assert (*error_of(refused), refused.headers["x-should-retry"]) == (503, "draining", "true")
    signalled.set()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in short) == "short and whole"
    gateway.process.terminate()
    with pytest.raises(openai.APIError, match="shut down"):
        list(endless)
    assert gateway.process.wait(30) == 0
    assert [line["outcome"] for line in gateway.logged("call")] == ["refused", "ok", "error"]
    assert json.loads(gateway.run("spend", "--format", "json"))[0]["requests"] == 3


def test_after_kill_9_answered_calls_are_booked_and_those_in_flight_are_lost(launch, provider):
    provider.queue = [Says(chat_events("first", HANG))]
    gateway = launch(policy_for(provider.url))
    in_flight, answered = open_stream(gateway), gateway.chat()
    gateway.kill()
    gateway.start()
    lost = gateway.record(in_flight.response)
    assert (lost["outcome"], lost["usage_source"], lost["cost"]) == ("lost", "estimated", "0.000012")
    assert (gateway.record(answered)["outcome"], gateway.record(answered)["cost"]) == ("ok", "0.0004")


def test_workers_share_limits_are_replaced_and_stop_together(launch, provider, redis_server):
    policy = policy_for(provider.url, tenant={"limits": {"rpm": 1, "burst": "5m"}}, state=redis_server.url)
    gateway = launch(policy, "--workers", "2")
    wait_for(lambda: len(gateway.logged("listening")) == 2)
    os.kill(gateway.logged("listening")[0]["pid"], signal.SIGKILL)
    wait_for(lambda: len(gateway.logged("listening")) == 3)
    with ThreadPoolExecutor(20) as threads:
        statuses = sorted(threads.map(lambda _: gateway.chat().status_code, range(20)))
    assert statuses == [200] * 5 + [429] * 15
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: len(gateway.logged("policy reloaded")) == 2)
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0 and len(gateway.logged("stopped")) == 2


def test_a_clean_stop_leaves_the_ledger_in_one_file_even_after_a_report(launch, provider):
    gateway = launch(policy_for(provider.url))
    assert gateway.chat().is_success and gateway.get("/admin/spend", ADMIN_KEY).is_success
    gateway.process.terminate()
    assert gateway.process.wait(60) == 0
    assert [file.name for file in gateway.data_dir.glob("ledger*")] == ["ledger.sqlite3"]
