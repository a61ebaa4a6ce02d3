import json
import threading

import openai
import pytest

from tests.support.gateway import Gateway, error_of, wait_for
from tests.support.policies import policy_for
from tests.support.provider import HANG, Provider, Says
from tests.support.replies import HELLO, chat_events, fitting_reply


@pytest.fixture
def provider():
    with Provider(fitting_reply) as server:
        yield server


def terminate(gateway):
    gateway.process.terminate()
    wait_for(lambda: gateway.get("/readyz").status_code == 503)


def test_a_stream_that_outlasts_the_grace_gets_an_error_and_every_call_is_charged_before_exit(provider, tmp_path):
    signalled = threading.Event()
    provider.queue = [Says(chat_events("short", signalled, " and whole")), Says(chat_events("endless", HANG))]
    with Gateway(tmp_path, policy_for(provider.url, shutdown_grace="3s")) as gateway:
        create = gateway.openai.chat.completions.create
        short, endless = (create(model="chat", messages=HELLO, stream=True) for _ in range(2))
        terminate(gateway)
        signalled.set()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in short) == "short and whole"
        with pytest.raises(openai.APIError, match="shut down"):
            list(endless)
        assert gateway.process.wait(30) == 0
        assert not list((gateway.data_dir / "journals").iterdir())
        [spend] = json.loads(gateway.run("spend", "--format", "json"))
    assert spend["requests"] == 2 and 0 < float(spend["estimated_cost"]) < float(spend["cost"])


def test_during_the_delay_calls_are_served_on_connections_that_then_close(provider, tmp_path):
    with Gateway(tmp_path, policy_for(provider.url, shutdown_delay="1h")) as gateway:
        assert "connection" not in gateway.chat().headers
        terminate(gateway)
        served = gateway.chat()
        assert (*error_of(served), served.headers["connection"]) == (200, None, "close")
        assert gateway.get("/healthz").status_code == 200
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
