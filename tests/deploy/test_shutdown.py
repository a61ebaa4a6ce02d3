import contextlib
import json
import socket
import time
from http.client import HTTPConnection
from types import SimpleNamespace

import openai
import pytest

from tests.support.commands import command
from tests.support.gateway import Gateway, error_of, wait_for
from tests.support.policies import KEY, policy_for
from tests.support.provider import HANG, Provider, Says
from tests.support.replies import HELLO, chat_body, chat_events, fitting_reply, says_json
from tests.support.together import start_together


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A gateway for each test to end."""
    settings = {"hasty": {"shutdown_grace": "200ms"}, "delayed": {"shutdown_delay": "1h"}, "patient": {}}
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(Provider(fitting_reply))
        gateways = {
            name: Gateway(tmp_path_factory.mktemp(name), policy_for(provider.url, **own))
            for name, own in settings.items()
        }
        start_together(stack, *gateways.values())
        yield SimpleNamespace(provider=provider, **gateways)


def terminate(gateway):
    gateway.process.terminate()
    wait_for(lambda: gateway.get("/readyz").status_code == 503)


def test_a_stream_that_outlasts_the_grace_gets_an_error_and_every_call_is_charged_before_exit(site):
    gateway = site.hasty
    site.provider.queue = [Says(chat_events("short")), Says(chat_events("endless", HANG))]
    assert gateway.chat(stream=True).text.endswith("[DONE]\n\n")
    endless = gateway.openai.chat.completions.create(model="chat", messages=HELLO, stream=True)
    gateway.process.terminate()
    with pytest.raises(openai.APIError, match="shut down"):
        list(endless)
    assert gateway.process.wait(30) == 0
    assert not list((gateway.data_dir / "journals").iterdir())
    [spend] = json.loads(command(gateway, "spend", "--format", "json"))
    assert spend["requests"] == 2 and 0 < float(spend["estimated_cost"]) < float(spend["cost"])


def test_during_the_delay_calls_are_served_on_connections_that_then_close(site):
    gateway = site.delayed
    assert "connection" not in gateway.chat().headers
    terminate(gateway)
    served = gateway.chat()
    assert (*error_of(served), served.headers["connection"]) == (200, None, "close")
    assert gateway.get("/healthz").status_code == 200
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0


def test_replies_that_are_settled_but_not_yet_read_get_the_grace_too(site):
    gateway, padding = site.patient, "x" * 12_000_000  # more than the kernel's buffers take
    site.provider.queue = [says_json(chat_body() | {"padding": padding})] * 2

    def unread_reply(connection):
        caller = HTTPConnection("127.0.0.1", gateway.port, timeout=60)
        caller.connect()
        caller.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
        headers = {"authorization": f"Bearer {KEY}", "connection": connection}
        caller.request("POST", "/v1/chat/completions", json.dumps({"model": "chat", "messages": HELLO}), headers)
        return caller, caller.getresponse()

    unread = [unread_reply(connection) for connection in ("keep-alive", "close")]
    terminate(gateway)
    for caller, reply in unread:
        time.sleep(0.4)
        assert gateway.get("/readyz").status_code == 503  # It still listens, so its last 3 s have not begun.
        assert json.load(reply)["padding"] == padding
        caller.close()
    assert gateway.process.wait(30) == 0
