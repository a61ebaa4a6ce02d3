"""The way to every provider."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache

import httpx

from gateway.config.policy import Provider
from gateway.model.simulation import Simulation
from gateway.upstream.credentials.keeper import Keeper, NoCredential
from gateway.upstream.failures import no_credential
from gateway.upstream.kinds import DIALECTS
from gateway.upstream.pool import Exchange
from gateway.upstream.stops import StopSupport

_HASHED_IN_A_THREAD = 256 * 1024


class Upstreams:
    def __init__(self, network: httpx.AsyncBaseTransport) -> None:
        self.stops = StopSupport()
        self._network = network
        # By name and settings, so that a reload does not refill a simulated provider's quota.
        self._simulated = lru_cache(256)(_simulated)
        self._keeper_of = lru_cache(256)(Keeper)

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
        """Returns once the headers have come. Raises httpx.TransportError, or Failure for want of a credential."""
        request = httpx.Request(
            method,
            _url(provider, path, model),
            headers=headers,
            stream=httpx.ByteStream(body),
            extensions={"exchange": exchange},
        )
        if provider.identity:
            return await self._send_signed(provider, self._keeper_of(provider.identity), request, body, exchange)
        transport = self._simulated(provider.name, provider.simulation) if provider.simulation else self._network
        return await transport.handle_async_request(request)

    async def _send_signed(
        self, provider: Provider, keeper: Keeper, request: httpx.Request, body: bytes, exchange: Exchange
    ) -> httpx.Response:
        exchange.connecting = True
        try:
            credential = await keeper.get()
        except NoCredential as fault:
            raise no_credential(provider, str(fault)) from None
        if len(body) > _HASHED_IN_A_THREAD:
            await asyncio.to_thread(credential.sign, request, body, provider.region)
        else:
            credential.sign(request, body, provider.region)
        exchange.connecting, exchange.tokens = False, credential.secrets
        response = await self._network.handle_async_request(request)
        if response.status_code in (401, 403):
            keeper.note_refusal(credential)
        return response

    async def close(self) -> None:
        await self._network.aclose()


@lru_cache(4096)
def _url(provider: Provider, path: str, model: str) -> httpx.URL:
    return httpx.URL(DIALECTS[provider.kind].url(provider, path, model))


def _simulated(name: str, simulation: Simulation) -> httpx.AsyncBaseTransport:
    from gateway.simulator.transport import SimulatedTransport

    return SimulatedTransport(simulation)
