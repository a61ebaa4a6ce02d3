"""Reads what is left once the calls have ended: in Redis, in the replicas and in the ledger."""

import json
import time
from decimal import Decimal

import msgspec
import psutil

from bench.chaos.cluster import PATIENCE
from bench.chaos.evidence import Record

LEASE = 20  # seconds for which a hold or a slot outlives its worker
_SETTLING = 10  # well under a lease, so that one that merely expires does not pass for one given back
# The script, notices, the cache and its notices, and the sentinel; and the ledger's pool.
_MOST_TO_REDIS, _MOST_TO_POSTGRES = 5, 10
_UNBOOKED = {
    "calls in flight": "in_flight",
    "lines set aside": "set_aside",
    "journals with a gap": "journals WHERE gap_from IS NOT NULL",
}


def leftovers(cluster, provider, calm_since):
    """The callers have gone, but the provider's idle connections have not."""

    def gauges(*names):
        return sum(replica.gauge(*names) for replica in cluster.replicas)

    redis = cluster.redis.client
    found = _once_none(
        lambda: {"holds and slots taken since the last fault": _leases(redis, calm_since + LEASE)}, _SETTLING
    )
    return found | _once_none(
        lambda: {
            "holds and slots in Redis": _leases(redis, time.time()),
            "budgets whose held sum is wrong": _wrong_sums(redis),
            "calls in flight or queued": gauges("gateway_calls_in_flight", "gateway_queue_depth"),
            "replicas that show money held": sum(bool(one.gauge("gateway_budget_held")) for one in cluster.replicas),
            "requests open at the provider": len(provider.unfinished),
        },
        LEASE + _SETTLING,
    )


def stray_sockets(cluster):
    """All but a replica's listener and its bounded links to the stores. Its pool gives up idle ones within a minute."""
    redis_ports = {cluster.redis.port, cluster.sentinel.port}

    def count(replica):
        sockets = [one for one in psutil.Process(replica.process.pid).net_connections() if one.status != "LISTEN"]
        peers = [one.raddr.port for one in sockets if one.status == "ESTABLISHED"]
        to_redis, to_postgres = sum(port in redis_ports for port in peers), peers.count(cluster.postgres.port)
        return len(sockets) - min(to_redis, _MOST_TO_REDIS) - min(to_postgres, _MOST_TO_POSTGRES)

    return _once_none(lambda: {"sockets": sum(map(count, cluster.replicas))}, PATIENCE)


def read_ledger(cluster):
    """The records, the report's totals, and what has not arrived."""
    with cluster.postgres.connect() as database:

        def unbooked():
            waiting = sum(replica.gauge("gateway_ledger_undrained_bytes") for replica in cluster.replicas)
            rows = {
                kind: database.execute(f"SELECT count(*) FROM {where}").fetchone()[0]
                for kind, where in _UNBOOKED.items()
            }
            return {"bytes not drained": int(waiting), **rows}

        missing = _once_none(unbooked, PATIENCE)
        decode = msgspec.json.Decoder(Record).decode
        records = [decode(text) for (text,) in database.execute("SELECT record FROM calls")]
    days = sorted(record.started_at.date().isoformat() for record in records)
    rows = json.loads(cluster.replicas[0].run("spend", "--format", "json", "--from", days[0], "--to", days[-1]))
    return records, (sum(row["requests"] for row in rows), sum(Decimal(row["cost"]) for row in rows)), missing


def _once_none(count, seconds):
    """The counts, as soon as all are zero or when the time is up."""
    deadline = time.monotonic() + seconds
    while any((counts := count()).values()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return {kind: int(number) for kind, number in counts.items()}


def _leases(redis, expiring_after):
    keys = [key for ending in ("holds", "concurrency") for key in redis.keys(f"*:{ending}")]
    return sum(redis.zcount(key, expiring_after, "inf") for key in keys)


def _wrong_sums(redis):
    """An expired hold stays in its budget's sum until that is next used. Any other amount would stay for good."""
    wrong = 0
    for key in redis.scan_iter("*:spend:*", 1000, "hash"):
        held, holds = redis.pipeline().hget(key, "held").zrange(key + b":holds", 0, -1).execute()
        wrong += int(held or 0) != sum(int(hold.split()[0]) for hold in holds)
    return wrong
