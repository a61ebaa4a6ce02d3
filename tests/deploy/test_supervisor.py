import multiprocessing
import os
import signal
import subprocess
import time

import pytest
import yaml

from gateway.server.process.supervisor import Supervisor
from tests.support.gateway import COMMAND, Gateway, wait_for
from tests.support.policies import policy_for
from tests.support.redis_server import RedisServer


@pytest.fixture
def policy_file(tmp_path):
    with RedisServer() as redis:
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy_for("http://127.0.0.1:1", state=redis.url)))
        yield tmp_path / "policy.yaml"


def test_workers_that_cannot_start_are_not_replaced_for_ever(policy_file):
    paths = ["--policies", policy_file, "--data-dir", policy_file]
    command = [COMMAND, "serve", "--port", "0", "--workers", "2", *paths]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            log, complaint = process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 1 and b"it is a file" in complaint and b"will be replaced" not in log


def test_a_replacement_does_not_start_on_an_edit_that_needs_a_restart(policy_file, tmp_path):
    policy = yaml.safe_load(policy_file.read_text())
    with Gateway(tmp_path / "replica", policy, "--workers", "2") as gateway:
        wait_for(lambda: len(gateway.logged("listening")) == 2)
        gateway.write({**policy, "state": None})
        wait_for(lambda: gateway.log.count("policy reload failed") == 2)
        os.kill(gateway.logged("listening")[0]["pid"], signal.SIGKILL)
        (ended,) = wait_for(lambda: gateway.logged("a worker ended and will be replaced"))
        assert ended["waits_for_a_good_policy"]
        assert len(gateway.logged("listening")) == 2 and gateway.get("/readyz").is_success
        gateway.write(policy)

        def is_replaced_despite_reloads():
            gateway.process.send_signal(signal.SIGHUP)
            time.sleep(0.1)
            return len(gateway.logged("listening")) == 3

        wait_for(is_replaced_despite_reloads)


def test_a_reload_signal_during_the_start_does_not_end_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "policy.yaml")
    command = [COMMAND, "serve", "--port", "0", "--policies", pipe, "--data-dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with pipe.open("w") as policy:  # opens once the gateway is reading it
                process.send_signal(signal.SIGHUP)
                policy.write(yaml.safe_dump(policy_for("http://127.0.0.1:1")))
            assert any(b'"listening"' in line for line in process.stdout)
        finally:
            process.kill()


def test_a_reload_signal_is_not_lost_while_a_worker_is_being_started(tmp_path, monkeypatch):
    monkeypatch.setattr(
        multiprocessing.get_context("spawn").Process, "start", lambda _: signal.raise_signal(signal.SIGHUP)
    )
    received = []
    before = signal.signal(signal.SIGHUP, lambda number, _: received.append(number))
    try:
        Supervisor(tmp_path, None, tmp_path, None, 2)._start_worker()
    finally:
        signal.signal(signal.SIGHUP, before)
    assert received == [signal.SIGHUP]


def test_the_workers_metrics_files_go_with_the_replica(policy_file, tmp_path):
    with Gateway(tmp_path / "replica", yaml.safe_load(policy_file.read_text()), "--workers", "2") as gateway:
        wait_for(lambda: len(gateway.logged("listening")) == 2)
        (folder,) = (tmp_path / "replica").rglob("metrics/*")
        gateway.process.terminate()
        gateway.process.wait(60)
    assert not folder.exists()
