import os
import signal
import subprocess

import pytest
import yaml

from tests.support.gateway import COMMAND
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
