"""Prints the ledger's CPU time per call and a report's time: `python -m tests.ledger.measure`."""

import asyncio
import os
import tempfile
import time
from datetime import date
from pathlib import Path
from zoneinfo import ZoneInfo

from gateway.ledger.fields import read_fields
from gateway.ledger.ledger import Ledger
from gateway.ledger.period import Period
from gateway.ledger.reader import read_spend
from tests.ledger.books import line, sql

RECORD = line("ID", user="user-17", key_name="web", tags={"team": "search"})


async def cpu_per_call(data_dir, per_second, in_flight, seconds=8):
    ledger = Ledger(data_dir, "USD")
    await ledger.open()
    ids = [f"{n:012x}{os.urandom(10).hex()}" for n in range(per_second * seconds)]
    calls = [(request_id, RECORD.replace(b"ID", request_id.encode())) for request_id in ids]
    process, thread, on_path = time.process_time(), time.thread_time(), 0
    for second in range(0, len(calls), per_second // 4):
        started = time.thread_time()
        for n in range(second, second + per_second // 4):
            ledger.begin(*calls[n])
            if n >= in_flight:
                ledger.finish(calls[n - in_flight][0], "acme", calls[n - in_flight][1])
        on_path += time.thread_time() - started
        await asyncio.sleep(0.25)
    await ledger.close()
    drain = time.process_time() - process - (time.thread_time() - thread)
    per_call = 1e6 / len(calls)
    print(f"{per_second}/s, {in_flight} in flight: {on_path * per_call:.0f} µs on the path, {drain * per_call:.0f} drain")


def report_time(data_dir):
    while (count := sql(data_dir, "SELECT count(*) FROM spend")[0][0]) < 10**6:
        sql(data_dir, f"INSERT INTO spend SELECT * FROM spend LIMIT {10**6 - count}")
    march = Period(date(2026, 3, 1), date(2026, 3, 31), ZoneInfo("UTC"))
    started = time.process_time()
    read_spend(data_dir, "USD", march, read_fields("tenant", march.timezone))
    print(f"a report over {count:,} calls: {time.process_time() - started:.1f} s")


if __name__ == "__main__":
    for load in [(100, 0), (1000, 0), (1000, 1000)]:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(cpu_per_call(Path(folder), *load))
            if load[1]:
                report_time(Path(folder))
