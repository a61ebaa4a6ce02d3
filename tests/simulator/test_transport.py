import asyncio
import selectors
import statistics

import httpx
import pytest

from gateway.model.simulation import Simulation
from gateway.simulator.transport import SimulatedTransport

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "input": "Hello", "max_tokens": 100_000}
INSTANT = Simulation(first_token=0, tokens_per_second=0)


def post(transport, path="/v1/chat/completions", **fields):
    request = httpx.Request("POST", f"http://simulated.invalid{path}", json={**HELLO, **fields})
    return transport.handle_async_request(request)


class JumpingLoop(asyncio.SelectorEventLoop):
    """Jumps to its next timer instead of waiting for it, so that pacing can be checked exactly."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.DefaultSelector()
        selector.select = self.jump
        super().__init__(selector)

    def jump(self, timeout):
        self.now += timeout
        return []

    def time(self):
        return self.now


def content_arrivals(simulation, calls=1, **fields):
    """For each call, the seconds after which each piece of its text came."""

    async def measure(transport):
        now = asyncio.get_running_loop().time
        started = now()
        response = await post(transport, **fields)
        return [now() - started async for chunk in response.stream if b'"content":' in chunk and b'""' not in chunk]

    transport = SimulatedTransport(simulation)
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return [runner.run(measure(transport)) for _ in range(calls)]


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/chat/completions", "choices"),
        ("/v1/responses", "output"),
        ("/openai/deployments/m/embeddings?api-version=1", "data"),
        ("/v1/messages", "content"),
        ("/v1/messages/count_tokens", "input_tokens"),
    ],
)
async def test_the_end_of_the_path_picks_the_api(path, field):
    async with httpx.AsyncClient(transport=SimulatedTransport(INSTANT)) as client:
        response = await client.post(f"http://simulated.invalid{path}", json=HELLO)
    assert response.json()[field]
    assert response.headers["x-simulated"] == "true"


def test_tokens_come_at_the_pace_that_the_request_asks_for():
    asked = {"first_token": 2, "tokens_per_second": 10, "output_tokens": 3}
    assert content_arrivals(INSTANT, stream=True, simulate=asked) == [pytest.approx([2, 2.1, 2.2])]
    assert content_arrivals(INSTANT, simulate=asked) == [pytest.approx([2.2])]
    assert content_arrivals(INSTANT, n=4, simulate=asked) == [pytest.approx([2.2], abs=0.1)]


def test_the_first_token_varies_round_the_median():
    simulation = Simulation(first_token=2, tokens_per_second=0, seed=1)
    latencies = [arrivals[0] for arrivals in content_arrivals(simulation, calls=200)]
    assert statistics.median(latencies) == pytest.approx(2, rel=0.1)
    assert min(latencies) < 1.4 < 2.8 < max(latencies)


def test_zero_means_no_waiting_at_all():
    assert content_arrivals(INSTANT, stream=True, simulate={"output_tokens": 600}) == [[0] * 600]


@pytest.mark.parametrize("leave", ["close", "cancel"])
async def test_a_waiting_stream_stops_when_its_reader_leaves(leave):
    transport = SimulatedTransport(Simulation(first_token=0, tokens_per_second=0.001))
    response = await post(transport, stream=True)
    events = aiter(response.stream)
    await anext(events)
    assert b"Simulated" in await anext(events)
    waiting = asyncio.ensure_future(anext(events, None))
    await asyncio.sleep(0)
    if leave == "close":
        await response.aclose()
    else:
        waiting.cancel()
    assert (await asyncio.wait([waiting], timeout=10))[0] == {waiting}
    assert (transport.stats.in_flight, transport.stats.abandoned, transport.stats.output_tokens) == (0, 1, 1)


async def test_a_stream_that_is_closed_unread_generates_nothing():
    transport = SimulatedTransport(INSTANT)
    await (await post(transport, stream=True)).aclose()
    assert (transport.stats.in_flight, transport.stats.output_tokens) == (0, 0)


async def test_a_long_unpaced_stream_can_be_cancelled():
    transport = SimulatedTransport(INSTANT)
    response = await post(transport, stream=True, simulate={"output_tokens": 100_000})
    reading = asyncio.create_task(response.aread())
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.wait([reading])
    assert 0 < transport.stats.output_tokens < 1000
