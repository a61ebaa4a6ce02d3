"""The figures in the docs: python -m tests.state.measure cpu | budgets | rpm | tpm [REPLICAS]"""

import asyncio
import re
import subprocess
import sys
import time
from collections import Counter

import aiohttp
import uvloop

from gateway.model.clock import Clock
from gateway.state.asks import Grant
from tests.state.bank import Bank, budget
from tests.state.world import NEUTRAL, World, tenant, used
from tests.support.redis_server import RedisServer

SECONDS = 60


async def cpu(url):
    async def caller(world, who, calls):
        for _ in range(calls):
            grant = await world.grant(who, cap=100)
            await asyncio.sleep(0)
            world.workers[0].settle(grant, used(12, 20))

    limits = {"rpm": 10**9, "tpm": 10**11, "concurrency": 1000}
    for store, state in (("memory", None), ("redis", url)):
        for name, chosen in (("no limits", {}), ("6 limits", limits)):
            for callers in (1, 64):
                world = World(state)
                world.clock = Clock()
                await world.start(**chosen)
                start = time.process_time()
                await asyncio.gather(*(caller(world, tenant(**chosen), 6400 // callers) for _ in range(callers)))
                print(f"{store}, {name}, {callers} at once: {(time.process_time() - start) / 6400 * 1e6:.0f} µs")
                await world.close()


async def budgets(url):
    async def caller(bank, calls):
        for _ in range(calls):
            grant = await bank.grant(1000, user="ann")
            await asyncio.sleep(0)
            bank.finish(grant, 100)

    for store, state in (("memory", None), ("redis", url)):
        for callers in (1, 64):
            bank = Bank(World(state))
            await bank.start(budget(10**15, "month"), budget(10**15, each="user"))
            start = time.process_time()
            await asyncio.gather(*(caller(bank, 6400 // callers) for _ in range(callers)))
            print(f"{store}, 2 budgets, {callers} at once: {(time.process_time() - start) / 6400 * 1e6:.0f} µs")
            await bank.world.close()


async def pace(url, kind, replicas):
    """Offers three times the quota. Each call is 100 tokens, and what is sent within the minute counts."""
    limit, calls_allowed = (600, 610) if kind == "rpm" else (30_000, 600)
    command = [
        sys.executable,
        "-c",
        "from gateway.cli import main; main()",
        "simulate",
        "--port=0",
        f"--{kind}={limit}",
    ]
    simulator = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    world, statuses = World(url if replicas > 1 else None), Counter()
    world.clock = Clock()
    world.configure(counting="reserved", **{kind: limit})
    workers = [await world.add_worker() for _ in range(replicas)]

    async def call(worker):
        grant = await world.admit(on=worker, tokens=6, cap=95, max_wait=10)
        if not isinstance(grant, Grant) or time.monotonic() > start + SECONDS:
            return
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 95}
        async with http.post(base + "/v1/chat/completions", json=body) as reply:
            statuses[reply.status] += 1
            worker.observe(grant, {name.lower(): value for name, value in reply.headers.items()}, None, reply.ok)
            usage = (await reply.json()).get("usage")
            worker.settle(grant, used(usage["prompt_tokens"], usage["completion_tokens"]) if usage else NEUTRAL)

    try:
        base = re.search(r"http://[\d.:]+", (await simulator.stdout.readline()).decode())[0]
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as group:
            start = time.monotonic()
            for number in range(30 * SECONDS):
                await asyncio.sleep(start + number / 30 - time.monotonic())
                group.create_task(call(workers[number % replicas]))
        print(
            f"{limit} {kind}, {replicas} replicas: {dict(statuses)}, {statuses[200] / calls_allowed:.1%} of the quota"
        )
    finally:
        simulator.terminate()
        await simulator.wait()
        await world.close()


if __name__ == "__main__":
    with RedisServer() as server:
        what, replicas = [*sys.argv[1:], 1][:2]
        costs = {"cpu": cpu, "budgets": budgets}
        uvloop.run(costs[what](server.url) if what in costs else pace(server.url, what, int(replicas)))
