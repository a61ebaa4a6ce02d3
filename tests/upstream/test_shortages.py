import subprocess
import sys

import pytest

# In a process of its own, since nothing else can work without descriptors.
WITHOUT_DESCRIPTORS = """
import asyncio, contextlib, os, resource, sys
import httpx, uvloop
from gateway.upstream.transport import AiohttpTransport

async def fault_of(url):
    try:
        async with AiohttpTransport() as transport:
            await transport.handle_async_request(httpx.Request("POST", url))
    except Exception as error:
        return type(error).__name__

async def main(url):
    print(await fault_of("http://127.0.0.1:1"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.suppress(OSError):
        while True:
            os.dup(0)
    print(await fault_of(url))

uvloop.run(main(sys.argv[1]))
"""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_running_out_of_descriptors_is_told_from_a_provider_that_is_down(host):
    command = [sys.executable, "-c", WITHOUT_DESCRIPTORS, f"http://{host}:1"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["ConnectError", "LocalConnectError"], done.stderr
