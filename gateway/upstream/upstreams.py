"""The way to every provider."""

from collections.abc import Mapping
from functools import lru_cache

import httpx

from gateway.config.policy import Provider
from gateway.model.simulation import Simulation
from gateway.upstream.kinds import DIALECTS
from gateway.upstream.pool import Exchange
from gateway.upstream.stops import StopSupport


class Upstreams:
    def __init__(self, network: httpx.AsyncBaseTransport) -> None:
        self.stops = StopSupport()
        self._network = network
        # By name and settings, so that a reload does not refill a simulated provider's quota.
        self._simulated = lru_cache(256)(_simulated)

    async def send(
        self,
        provider: Provider,
        *,
        method: str,
        path: str,
        model: str,
        headers: Mapping[bytes, bytes],
        body: bytes,
        exchange: Exchange,
    ) -> httpx.Response:
        """Returns once the headers have come. Raises httpx.TransportError."""
        request = httpx.Request(
            method,
            _url(provider, path, model),
            headers=headers,
            stream=httpx.ByteStream(body),
            extensions={"exchange": exchange},
        )
        transport = self._simulated(provider.name, provider.simulation) if provider.simulation else self._network
        return await transport.handle_async_request(request)

    async def close(self) -> None:
        await self._network.aclose()


@lru_cache(4096)
def _url(provider: Provider, path: str, model: str) -> httpx.URL:
    return httpx.URL(DIALECTS[provider.kind].url(provider, path, model))


def _simulated(name: str, simulation: Simulation) -> httpx.AsyncBaseTransport:
    from gateway.simulator.transport import SimulatedTransport

    return SimulatedTransport(simulation)
