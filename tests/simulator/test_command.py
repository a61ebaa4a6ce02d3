import re
import socket
import subprocess
import sys

import httpx
import pytest

SIMULATE = [sys.executable, "-c", "from gateway.cli import main; main()", "simulate"]
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def process():
    options = ["--port", "0", "--first-token", "0", "--tokens-per-second", "0", "--rpm", "1"]
    with subprocess.Popen([*SIMULATE, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


@pytest.fixture
def client(process):
    url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stdout.readline())[0]
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
        yield client


def test_the_command_serves_on_loopback_with_the_limits_given(client):
    assert [client.post("/chat/completions", json=HELLO).status_code for _ in range(2)] == [200, 429]


def test_it_stops_quietly_with_a_call_in_flight(process, client):
    with client.stream("POST", "/chat/completions", json={**HELLO, "stream": True, "simulate": {"first_token": 600}}):
        process.terminate()
        assert process.communicate(timeout=30)[1] == ""


def test_a_port_in_use_is_reported_without_a_traceback():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = subprocess.run([*SIMULATE, "--port", port], capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Cannot listen on 127.0.0.1 port {port}")
