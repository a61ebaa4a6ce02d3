"""Directs a run. The callers and the provider share a thread, and this one brings the faults."""

import asyncio
import contextlib
import random
import threading
import time

import psutil
import uvloop

from bench.chaos import aftermath
from bench.chaos.callers import Callers
from bench.chaos.cluster import REPLICAS, VICTIM, Cluster
from bench.chaos.evidence import Evidence, Fault
from bench.chaos.provider import Provider

# In this order a killed replica's leases have to expire, since nothing empties Redis after the last kill.
FAULTS = ("redis_restarted", "killed_without_redis", "replica_killed", "redis_failed_over", "redis_frozen")
FAULTS += ("postgres_stopped", "killed_without_postgres")
FEWEST_CALLS = 3000
_LONG_RUN = 20_000
_SHORTEST_STRETCH = 3.0


def time_limit(plan):
    return 300 + plan.calls // 50


def run(plan, say=lambda _: None):
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(_loop_in_a_thread())

        def begin(work):
            return asyncio.run_coroutine_threadsafe(work, loop)

        def complete(work):
            return begin(work).result(time_limit(plan))

        provider = Provider(plan)
        complete(provider.start())
        stack.callback(loop.call_soon_threadsafe, provider.close)
        cluster = Cluster(stack, plan, f"http://127.0.0.1:{provider.port}")
        callers = Callers(plan, [replica.url for replica in cluster.replicas])
        complete(callers.start())
        stack.callback(lambda: complete(callers.close()))
        survivors = [psutil.Process(replica.process.pid) for replica in cluster.replicas[:VICTIM]]
        memory, faults, began = [[] for _ in survivors], [], time.monotonic()
        sampling = begin(_sample_memory(survivors, callers, memory))
        for name, numbers, seconds in _stretches(plan):
            say(f"{numbers.start:>7,} calls, {time.monotonic() - began:3.0f} s: {name or 'calm'}")
            sending = begin(callers.send(numbers, _SHORTEST_STRETCH))
            if name:
                faults.append(_inflict(cluster, provider, name, seconds))
            sending.result(time_limit(plan))
        complete(callers.finish())
        sampling.cancel()
        seconds = time.monotonic() - began
        leftovers = aftermath.leftovers(cluster, provider, calm_since=faults[-1].ended)
        records, report, unbooked = aftermath.read_ledger(cluster)
        counts = aftermath.read_counts(cluster, plan)
        if plan.calls < _LONG_RUN:  # It cannot wait for the replicas to close them.
            complete(provider.close_idle_connections())
        for replica in cluster.replicas:
            replica.http.close()
        leftovers |= aftermath.stray_sockets(cluster)
        outages = [(lost, back or time.time()) for replica in cluster.replicas for lost, back in replica.outages()]
        lines = [line for replica in cluster.replicas for line in replica.log.splitlines()]
        return Evidence(
            plan=plan,
            seconds=seconds,
            requests=provider.requests,
            replies=callers.replies,
            records=records,
            report=report,
            unbooked=unbooked,
            faults=faults,
            outages=outages,
            counts=counts,
            leftovers=leftovers,
            memory=memory,
            tracebacks=[line for line in lines if "Traceback" in line or '"exception":' in line],
        )


def _stretches(plan):
    """Each has a fault, its share of the calls, and how long the fault lasts at least. The last has no fault."""
    chance, faults = random.Random(plan.seed), [(name, 0.7) for name in FAULTS]
    for _ in range(plan.calls // (2 * _LONG_RUN) + (plan.calls >= _LONG_RUN)):
        names = [*FAULTS, "both_stores_down"]
        faults += [(name, chance.uniform(0.5, 4)) for name in chance.sample(names, len(names))]
    faults.append((None, 0))
    for index, (name, seconds) in enumerate(faults):
        yield name, range(plan.calls * index // len(faults), plan.calls * (index + 1) // len(faults)), seconds


def _inflict(cluster, provider, name, seconds):
    time.sleep(0.5)
    if "killed" in name:
        _wait_for_a_call_to_lose(provider)
    began = time.time()
    with getattr(cluster, name)():
        time.sleep(seconds)
        cluster.reload()
    return Fault(name, began, time.time())


def _wait_for_a_call_to_lose(provider):
    deadline = time.monotonic() + _SHORTEST_STRETCH
    while time.monotonic() < deadline:
        requests = provider.unfinished.copy().values()
        if any(one.call % REPLICAS == VICTIM and one.conduct.startswith("stalls") for one in requests):
            return
        time.sleep(0.01)


async def _sample_memory(processes, callers, memory):
    while True:
        for process, samples in zip(processes, memory, strict=True):
            samples.append((len(callers.replies), process.memory_info().rss))
        await asyncio.sleep(0.1)


@contextlib.contextmanager
def _loop_in_a_thread():
    loop = uvloop.new_event_loop()
    stopping = asyncio.Event()

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(stopping.wait())

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stopping.set)
        thread.join(10)
