"""The records of spend that workers exchange through Redis and keep on disk.

An account's spend is each worker's running total, plus what the ledger has beyond those totals. Every record has a
version and the higher one wins, so sending a record twice, or putting it back after a loss, counts nothing twice.
"""

import secrets
from collections.abc import Collection, Mapping

from msgspec import Struct, field

from gateway.model.money import Money

FINAL = 10**15  # the version of a total that nobody will add to
_ABSORBED_KEPT = 32


class RunningTotal(Struct, frozen=True, array_like=True):
    """What one run of a worker has spent in one account, and what it may yet spend."""

    version: int
    worker: str
    ledger: str
    journal: str
    spent: Money
    drained: Money  # the part of `spent` that is known to be in the database
    held: Money  # by calls in flight
    allowance: Money  # what the worker may hold besides, without asking


class LedgerBaseline(Struct, frozen=True, array_like=True):
    """What one ledger has beyond the running totals. A busy ledger lags, so this can be a range for a while."""

    version: int  # 0: read while Redis was away, and not shared
    least: Money
    most: Money
    epoch: str | None  # in which the ledger was read
    absorbed: tuple[str, ...] = ()  # the latest running totals that it has replaced, so that their copies are ignored


class LedgerReading(Struct, frozen=True):
    """The ledger's sum for an account, with what was known of its parts just before it was taken."""

    spent: Money
    own: Money  # what it includes at least of this worker's total
    drained: Mapping[str, Money]  # likewise of the other totals, by name
    complete: Collection[str]  # the totals that have ended, and that it includes in full


class WorkerRecord(Struct, array_like=True, tag="worker"):
    """This worker's place among those that share Redis. Its successor in the data folder takes the place over."""

    is_shared: bool
    ledger: str = ""  # the same for all workers that write to one ledger
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    memory: str = ""  # names the Redis data that has all of this worker's records
    epoch: str = ""  # changes when Redis loses data or a worker is written off
    peers: dict[str, int] = {}  # the other workers, each with its `divisor`
    silent: frozenset[str] = frozenset()  # the peers that Redis has not heard from lately
    divisor: int = 1  # the most workers that it has known, by which its starting allowance is divided
    allowances_end: float | None = None  # unless Redis is reached again
    joined_at: float | None = None  # on Redis's clock
    known_since: float | None = None  # when all peers were leaving it a starting allowance in every account
    former_ids: tuple[str, ...] = ()  # of its predecessors that gave up their places, which a snapshot can bring back
    counted_since: float = 0  # when Redis may last have lost an account


def derive_baseline(
    earlier: LedgerBaseline | None,
    totals: Mapping[str, RunningTotal],
    reading: LedgerReading,
    unreported: Money,
    epoch: str,
) -> LedgerBaseline:
    """Work out a ledger's earlier spend from a reading, and let it absorb the totals that are complete.

    `totals` are the other workers' after the reading, and `unreported` is the most that the reading can include
    besides. The two bounds meet when the account is quiet. Until then the old figure stands if it lies between them.
    """
    ended = {name: total for name, total in totals.items() if name in reading.complete}
    running = {name: total for name, total in totals.items() if name not in ended}
    upper = max(0, reading.spent - reading.own - sum(reading.drained.get(name, 0) for name in running))
    lower = max(0, reading.spent - unreported - sum(total.spent + total.held for total in running.values()))
    least = (earlier.least if earlier else 0) + sum(total.spent for total in ended.values())
    least, most = min(max(least, lower), upper), upper
    if earlier and earlier.epoch == epoch:
        most = min(max(earlier.most + sum(total.spent + total.held for total in ended.values()), least), upper)
    absorbed = (*ended, *(earlier.absorbed if earlier else ()))[: max(len(ended), _ABSORBED_KEPT)]
    return LedgerBaseline(earlier.version + 1 if earlier else 1, least, most, epoch, absorbed)
