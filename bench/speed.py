"""CPU per call, beside a bare relay in the same run: python -m bench.speed"""

import sys

from bench import processes
from bench.load import run_load
from bench.upstream import CHUNKS

SECONDS = 9
CHAT = {"model": "chat", "user": "u-17", "messages": [{"role": "user", "content": "What is the notice period? " * 35}]}


def policy(upstream, **settings):
    limits = {"rpm": 10**8, "tpm": 10**11, "concurrency": 10_000}
    target = {"provider": "bench", "model": "bench", "price": {"input": 2, "output": 10}}
    return {
        "providers": {"bench": {"kind": "compatible", "base_url": upstream.url, "limits": limits}},
        "models": {"chat": {"targets": [target], "stop": ["\n\nUser:"]}},
        "tenants": {"bench": {"keys": [processes.KEY], "limits": dict(limits)}},
        **settings,
    }


def measure(name, relay):
    with relay as running:
        run_load(running, CHAT, 64, 2)
        whole = run_load(running, CHAT, 64, SECONDS)
        streamed = run_load(running, {**CHAT, "stream": True}, 64, SECONDS)
    per_chunk = streamed.cpu_per_call / CHUNKS
    print(f"{name:<20}{whole.cpu_per_call * 1e6:>12.0f}{whole.per_second:>12.0f}{per_chunk * 1e6:>12.1f}", flush=True)


def main():
    print(f"{'':<20}{'µs a call':>12}{'calls/s':>12}{'µs a chunk':>12}")
    with processes.module("bench.upstream", 0.02) as upstream, processes.redis() as redis:
        measure("bare relay", processes.module("bench.bare_relay", upstream.url))
        measure("gateway", processes.gateway(policy(upstream)))
        measure("gateway with Redis", processes.gateway(policy(upstream, state=f"redis://127.0.0.1:{redis.port}")))


if __name__ == "__main__":
    sys.exit(main())
