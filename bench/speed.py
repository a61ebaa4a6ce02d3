"""The gateway beside a bare relay and its peers, in one run: python -m bench.speed [PART...] [--peers FOLDER]"""

import argparse
import asyncio
import contextlib
import os
import statistics
from functools import partial
from operator import attrgetter
from pathlib import Path

import orjson

from bench import peers, processes, streams
from bench.load import run_load
from bench.workloads import AGENT, CHAT, LARGE_BODIES, callers, policy
from gateway.server.process.listener import raise_open_file_limit

ROUNDS = 5
SECONDS = 3


@contextlib.contextmanager
def side_by_side(**relays):
    """Each has the last core to itself while it is measured, and the load has the others."""
    with contextlib.ExitStack() as stack:
        running = {name: stack.enter_context(relay) for name, relay in relays.items() if relay}
        for server in running.values():
            server.keep_to_core(os.cpu_count() - 1)
        yield running


def medians(running, measure, key=None):
    """The relays take turns, so that a noisy minute hits them alike. The first round warms them up."""
    rounds = [{name: measure(server) for name, server in running.items()} for _ in range(ROUNDS + 1)][1:]
    return {name: sorted((results[name] for results in rounds), key=key)[ROUNDS // 2] for name in running}


def loads(running, body):
    return medians(running, lambda server: run_load(server, body, 64, SECONDS), attrgetter("cpu_per_call"))


def verdict(what, value, most):
    print(f"  {what}: {value:.3g}, target at most {most:.3g}: {'met' if value <= most else 'MISSED'}", flush=True)


def compare(figures, **targets):
    for name, most in targets.items():
        if name in figures:
            verdict(f"gateway / {name}", figures["gateway"] / figures[name], most)
    if "bare" in targets:
        print(f"  gateway / on_aiohttp: {figures['gateway'] / figures['on_aiohttp']:.3g}, no target")


def contenders(upstream, scratch, *names):
    everyone = {
        "bare": processes.module("bench.bare_relay", upstream.url),
        "on_aiohttp": processes.module("bench.bare_relay", upstream.url, "aiohttp"),
        "gateway": processes.gateway(policy(upstream)),
    }
    return everyone | {name: scratch and getattr(peers, name)(scratch, upstream) for name in names}


def chat(upstream, scratch):
    """1 KB chat calls"""
    relays = contenders(upstream, scratch, "portkey", "litellm")
    with processes.redis() as redis:
        relays["with_redis"] = processes.gateway(policy(upstream, state=f"redis://127.0.0.1:{redis.port}"))
        with side_by_side(**relays) as running:
            busy = loads({"direct": upstream, **running}, CHAT)
            alone = {
                name: run_load(server, CHAT, 1, SECONDS) for name, server in {"direct": upstream, **running}.items()
            }
    print(f"  {'':<11}{'CPU µs':>9}{'calls/s':>9}   added ms p50/p99 on 64 connections, and on one")
    for name, result in busy.items():
        added = (
            f"{(runs[name].p50 - runs['direct'].p50) * 1e3:.2f}/{(runs[name].p99 - runs['direct'].p99) * 1e3:.2f}"
            for runs in (busy, alone)
        )
        print(f"  {name:<11}{result.cpu_per_call * 1e6:>9.0f}{result.per_second:>9.0f}   {', '.join(added)}")
    cpu = {name: result.cpu_per_call for name, result in busy.items()}
    compare(cpu, bare=2, portkey=1 / 2, litellm=1 / 25)
    verdict("share of a core's rate lost with Redis, by the gateway's CPU", 1 - cpu["gateway"] / cpu["with_redis"], 0.3)
    verdict("and in calls a second", 1 - busy["with_redis"].per_second / busy["gateway"].per_second, 0.3)


def agent(upstream, scratch):
    """200 KB agent requests with 40 tools"""
    with side_by_side(**contenders(upstream, scratch)) as running:
        cpu = {name: result.cpu_per_call for name, result in loads(running, AGENT).items()}
    print("  CPU µs:", {name: round(seconds * 1e6) for name, seconds in cpu.items()})
    compare(cpu, bare=2)


def chunks(upstream, scratch):
    """50 streams of 50 chunks a second"""
    with side_by_side(**contenders(upstream, scratch, "litellm")) as running:
        cpu = medians(running, lambda server: asyncio.run(streams.cpu_per_chunk(server, 50)))
    print("  CPU µs a chunk:", {name: round(seconds * 1e6) for name, seconds in cpu.items()})
    compare(cpu, bare=1.5, litellm=1 / 15)


def held(upstream, scratch):
    """5,000 slow streams held open"""
    with processes.module("bench.upstream", 10) as slow, processes.gateway(policy(slow)) as gateway:
        verdict("KB each", asyncio.run(streams.memory_per_stream(gateway, 5000)) / 1000, 100)


def tenants(upstream, scratch):
    """1,000 and 10,000 tenants, keys and prompts, all in use"""
    counts = {"few": 1000, "many": 10_000}
    relays = {name: processes.gateway(policy(upstream, count)) for name, count in counts.items()}
    with side_by_side(**relays) as running:
        turns = {server.port: callers(counts[name]) for name, server in running.items()}
        for name, server in running.items():
            # A first call reads its budget from the ledger and stores its prompt version, which happens only once.
            seconds = SECONDS
            while run_load(server, CHAT, 64, seconds, turns[server.port]).calls < counts[name]:
                seconds *= 3
        cpu = medians(running, lambda server: run_load(server, CHAT, 64, SECONDS, turns[server.port]).cpu_per_call)
        few, many = cpu.values()
        print(
            f"  CPU µs: {few * 1e6:.0f} and {many * 1e6:.0f}; the larger starts in {running['many'].start_time:.1f} s"
        )
    verdict("many / few", many / few, 1.1)


def start(upstream, scratch):
    """Start to ready, and idle memory"""
    times, memory = {}, {}
    for _ in range(ROUNDS):
        for name, relay in contenders(upstream, scratch, "litellm").items():
            with relay or contextlib.nullcontext() as server:
                if server:
                    times.setdefault(name, []).append(server.start_time)
                    memory[name] = server.memory()
    times = {name: round(statistics.median(seconds), 2) for name, seconds in times.items()}
    print("  seconds:", times)
    compare(times, litellm=1 / 10)
    print("  MB:", {name: round(size / 1e6) for name, size in memory.items()})
    compare(memory, litellm=1 / 3)


def stall(upstream, scratch):
    """A stream's longest stall beside a 30 MB request"""
    with side_by_side(gateway=processes.gateway(policy(upstream))) as running:
        for shape, build in LARGE_BODIES.items():
            send = partial(streams.send_body, orjson.dumps(build()))
            seconds, status = asyncio.run(streams.longest_stall(running["gateway"], send))
            verdict(f"{shape}, answered {status}, ms", seconds * 1e3, 100)


def upkeep(upstream, scratch):
    """Editing a policy of 10,000 tenants, keys and prompts, and scraping it, beside a stream"""
    scraper = "gw-bench-scraper-0123456789"
    large = policy(upstream, 10_000, operators={"scraper": {"key": scraper, "role": "metrics"}})
    with side_by_side(gateway=processes.gateway(large)) as running:
        server = running["gateway"]
        edits = [partial(streams.revoke, server.policy_file, key) for key, _ in callers(ROUNDS)]
        stalls, seconds = zip(*(asyncio.run(streams.longest_stall(server, edit)) for edit in edits), strict=True)
        verdict("slowest edit, s", max(seconds), 3)
        verdict("longest stall beside an edit, ms", max(stalls) * 1e3, 100)
        scrapes = [partial(streams.scrape, scraper)] * 2 * ROUNDS
        stalls, budgets = zip(*(asyncio.run(streams.longest_stall(server, one)) for one in scrapes), strict=True)
        print("  budgets in each scrape:", *budgets)
        verdict("longest stall beside a scrape, ms", max(stalls) * 1e3, 100)


PARTS = {part.__name__: part for part in (chat, agent, chunks, held, tenants, start, stall, upkeep)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--peers", type=Path, help="a scratch folder to install LiteLLM and Portkey in")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    raise_open_file_limit()
    os.sched_setaffinity(0, range(max(1, os.cpu_count() - 1)))
    with processes.module("bench.upstream", 0.02) as upstream:
        for name in arguments.parts or PARTS:
            print(PARTS[name].__doc__, flush=True)
            PARTS[name](upstream, arguments.peers and arguments.peers.absolute())


if __name__ == "__main__":
    main()
