"""Three times the quota for a minute, and an outage, through real replicas: python -m bench.pacing"""

import asyncio
import contextlib
import sys
from collections import Counter

import aiohttp

from bench import processes

SECONDS = 60
OFFERED_PER_SECOND = 30
# The simulator charges this call exactly 100 tokens.
CALL = {"model": "chat", "max_tokens": 95, "messages": [{"role": "user", "content": "Hi"}]}
# (limit, the calls that it allows in a minute: the refill and one burst)
QUOTAS = [({"rpm": 600}, 610), ({"tpm": 30_000}, 600)]


@contextlib.contextmanager
def stage(replicas, limits, *simulation):
    with contextlib.ExitStack() as stack:
        options = [f"--{name}={value}" for name, value in limits.items()]
        provider = stack.enter_context(
            processes.server(processes.GATEWAY, "simulate", "--port={port}", *options, *simulation)
        )
        policy = {
            "providers": {"p": {"kind": "openai", "base_url": provider.url, "limits": limits}},
            "models": {"chat": {"targets": [{"provider": "p", "price": "free"}]}},
            "tenants": {"bench": {"keys": [processes.KEY]}},
        }
        if replicas > 1:
            policy["state"] = f"redis://127.0.0.1:{stack.enter_context(processes.redis()).port}"
        yield provider, [stack.enter_context(processes.gateway(policy)) for _ in range(replicas)]


async def offer(provider, gateways):
    """Gives the callers' statuses, and the provider's totals after the minute and at the end."""
    headers = {"authorization": f"Bearer {processes.KEY}"}
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def call(number):
            await asyncio.sleep(number / OFFERED_PER_SECOND)
            async with session.post(f"{gateways[number % len(gateways)].url}/v1/chat/completions", json=CALL) as reply:
                await reply.read()
                return reply.status

        async def totals():
            async with session.get(f"{provider.url}/stats") as reply:
                return await reply.json()

        calls = asyncio.gather(*map(call, range(SECONDS * OFFERED_PER_SECOND)))
        await asyncio.sleep(SECONDS)
        in_the_minute = await totals()
        return Counter(await calls), in_the_minute, await totals()


def main():
    for replicas in (1, 3):
        for limits, allowed in QUOTAS:
            with stage(replicas, limits) as servers:
                _, in_the_minute, at_the_end = asyncio.run(offer(*servers))
            refused, used = at_the_end["statuses"].get("429", 0), in_the_minute["statuses"]["200"] / allowed
            print(f"{replicas} replicas, {limits}: {refused} 429s from the provider, {used:.1%} used", flush=True)
        for failure in ("--error-status=503 --error-rate=1", "--error-status=503 --error-rate=0.4"):
            with stage(replicas, {}, *failure.split()) as servers:
                statuses, _, at_the_end = asyncio.run(offer(*servers))
            ratio = at_the_end["calls"] / statuses.total()
            print(f"{replicas} replicas, {failure}: {ratio:.3f} provider calls per caller's call", flush=True)


if __name__ == "__main__":
    sys.exit(main())
