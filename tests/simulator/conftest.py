import asyncio
import socket
from dataclasses import replace

import anthropic
import httpx
import openai
import pytest
import uvicorn

from gateway.model.clock import Clock
from gateway.model.simulation import Simulation
from gateway.simulator.server import create_app

INSTANT = Simulation(first_token=0, tokens_per_second=0, output_tokens=20, seed=1)


class Simulator:
    """A simulator on a loopback port, with a client of each kind. Its clock moves only when `now` is set."""

    def __init__(self, simulation):
        self.now = 0.0
        app = create_app(simulation, Clock(now=lambda: self.now, wall=lambda: 1_800_000_000 + self.now))
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None)
        self._server = uvicorn.Server(config)
        self._serving = asyncio.create_task(self._server.serve([listener]))
        # Strict validation checks every body and event against the SDK's types, which it otherwise takes on trust.
        options = {"api_key": "fake", "max_retries": 0, "timeout": 10, "_strict_response_validation": True}
        plain = {"trust_env": False, "verify": False}  # loading the CA bundle would be most of each test's time
        self.openai = openai.AsyncOpenAI(
            base_url=f"{url}/v1", http_client=openai.DefaultAsyncHttpxClient(**plain), **options
        )
        self.anthropic = anthropic.AsyncAnthropic(
            base_url=url, http_client=anthropic.DefaultAsyncHttpxClient(**plain), **options
        )
        self.http = httpx.AsyncClient(base_url=url, timeout=10, **plain)

    async def stats(self):
        return (await self.http.get("/stats")).json()

    async def stats_once(self, **expected):
        async with asyncio.timeout(10):
            while True:
                stats = await self.stats()
                if expected.items() <= stats.items():
                    return stats

    async def stop(self):
        await self.openai.close()
        await self.anthropic.close()
        await self.http.aclose()
        # uvicorn's own shutdown sleeps for a fifth of a second, which is longer than most of these tests take.
        for listener in self._server.servers:
            listener.close()
        for connection in list(self._server.server_state.connections):
            connection.shutdown()
        self._serving.cancel()
        await asyncio.wait([self._serving])


@pytest.fixture
async def start_simulator():
    started = []

    def start(**settings):
        started.append(Simulator(replace(INSTANT, **settings)))
        return started[-1]

    yield start
    for simulator in reversed(started):
        await simulator.stop()


@pytest.fixture
async def simulator(start_simulator):
    return start_simulator()
