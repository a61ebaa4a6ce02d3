"""The way to every provider."""

import asyncio
from collections.abc import Awaitable, Mapping
from functools import lru_cache

import httpx

from gateway.config.caches import policy_cache
from gateway.config.policy import Identity, Policy, Provider
from gateway.model.simulation import Simulation
from gateway.upstream.credentials.refresher import CredentialRefresher, CredentialUnavailable
from gateway.upstream.failures import no_credential
from gateway.upstream.kinds import DIALECTS
from gateway.upstream.network import Exchange, Network, Response, ThroughHttpx
from gateway.upstream.stops import StopSupport

_HASHED_IN_A_THREAD = 256 * 1024


class ProviderClient:
    def __init__(self, network: Network) -> None:
        self.stops = StopSupport()
        self._network = network
        # By name and settings, so that a reload does not refill a simulated provider's quota.
        self._simulated = lru_cache(256)(_simulated)
        self._keepers: dict[Identity, CredentialRefresher] = {}

    def drop_unused_credentials(self, policy: Policy) -> None:
        """Forget the cloud credentials that none of this policy's providers uses."""
        used = {provider.identity for provider in policy.providers.values()}
        self._keepers = {identity: keeper for identity, keeper in self._keepers.items() if identity in used}

    def send(
        self,
        provider: Provider,
        *,
        method: str,
        path: str,
        model: str,
        headers: Mapping[bytes, bytes],
        body: bytes,
        exchange: Exchange,
    ) -> Awaitable[Response]:
        """Done once the headers have come. Raises httpx.TransportError, or Failure for want of a credential."""
        url = _url(provider, path, model)
        if provider.identity:
            request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body))
            return self._send_signed(provider, self._keeper_of(provider.identity), request, body, exchange)
        network = self._simulated(provider.name, provider.simulation) if provider.simulation else self._network
        return network.send(method, url, headers, body, exchange)

    def _keeper_of(self, identity: Identity) -> CredentialRefresher:
        if identity not in self._keepers:
            self._keepers[identity] = CredentialRefresher(identity)
        return self._keepers[identity]

    async def _send_signed(
        self, provider: Provider, keeper: CredentialRefresher, request: httpx.Request, body: bytes, exchange: Exchange
    ) -> Response:
        exchange.connecting = True
        try:
            credential = await keeper.get()
        except CredentialUnavailable as fault:
            raise no_credential(provider, str(fault)) from None
        if len(body) > _HASHED_IN_A_THREAD:
            await asyncio.to_thread(credential.sign, request, body, provider.region)
        else:
            credential.sign(request, body, provider.region)
        exchange.tokens = credential.secrets
        response = await self._network.send(request.method, str(request.url), dict(request.headers.raw), body, exchange)
        if response.status in (401, 403):
            keeper.note_refusal(credential)
        return response


@policy_cache(4096)
def _url(provider: Provider, path: str, model: str) -> str:
    return DIALECTS[provider.kind].url(provider, path, model)


def _simulated(name: str, simulation: Simulation) -> Network:
    from gateway.simulator.transport import SimulatedTransport

    return ThroughHttpx(SimulatedTransport(simulation))
