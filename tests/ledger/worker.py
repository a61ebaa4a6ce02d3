"""A worker for tests to kill or to starve of disk: `python -m tests.ledger.worker SCENARIO DATA_DIR [URL]`."""

import asyncio
import json
import os
import resource
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from gateway.ledger import appender, drain
from gateway.ledger.ledger import Ledger
from gateway.ledger.scope import Scope
from gateway.model.secret import Secret
from tests.ledger.books import begin, finish, lengthen_waits


async def calls(ledger):
    """Says the number of each call once it has ended. One in ten stays in flight."""
    for n in range(20_000):
        begin(ledger, f"r{n}", cost=1)
        begin(ledger, f"r{n}", cost=2)
        if n % 10:
            finish(ledger, f"r{n}", cost=7)
        print(n, flush=True)
        await asyncio.sleep(0.001 if n % 20 == 0 else 0)


async def one_call(ledger):
    finish(ledger, f"r{os.getpid()}")
    await ledger.close()


async def full_disk(ledger):
    """The system cuts a write short in the middle of a line, and refuses the following ones."""
    appender.MAX_WAITING_BYTES = 20_000
    await ledger.spent(Scope(), 0, 1, False)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2500, usual[1]))
    for n in range(50):
        finish(ledger, f"r{n}")
    during = asdict(ledger.health()) | {"spent": await ledger.spent(Scope(), 0, 2**32, False)}
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    async with asyncio.timeout(30):
        while not ledger.health().journal_writable:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    finish(ledger, "after")
    await ledger.close()
    print(json.dumps(during))


async def main(scenario, data_dir, url=None):
    lengthen_waits()
    drain.INTERVAL = 0.01
    appender.SEGMENT_BYTES = 50_000
    ledger = Ledger(Path(data_dir), "USD", url=url and Secret(url))
    await ledger.open()
    await globals()[scenario](ledger)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
