import socket

import pytest

from gateway.upstream.client import ProviderClient
from gateway.upstream.transport import AiohttpTransport
from tests.pipeline.rig import Rig


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """The clouds' libraries find only what a test gives them, and can look up no other host."""
    look_up, strays = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError("not on loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_QUOTA_PROJECT", "BOTO_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    yield
    assert not strays


@pytest.fixture
async def wired(tmp_path):
    """The pipeline in this process, on real sockets."""
    transport = AiohttpTransport()

    def build(policy):
        rig = Rig(tmp_path, policy)
        rig.runtime.upstreams = ProviderClient(transport)
        return rig

    yield build
    await transport.aclose()
