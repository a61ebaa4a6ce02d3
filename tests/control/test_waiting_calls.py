import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from gateway.control import waiting_calls
from gateway.control.background import in_background
from gateway.ledger.journal import shipper
from gateway.ledger.ledger import Ledger
from gateway.model.clock import Clock
from gateway.model.record import Record
from tests.ledger.support import begin, finish, query, report_of, shipped, sql, until

END_OF_MARCH = datetime(2026, 4, 1, tzinfo=UTC)


class WaitingCall:
    def __init__(self, request_id):
        self.record = Record(request_id, END_OF_MARCH.timestamp() - 1, "acme", "chat", "lost", "USD")


@pytest.fixture
async def runtime(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting_calls, "INTERVAL", 0.01)
    monkeypatch.setattr(shipper, "INTERVAL", 0.01)
    monkeypatch.setattr(shipper, "HEARTBEAT_INTERVAL", 0.01)
    ledger = Ledger(tmp_path, "USD")
    await ledger.open()
    runtime = SimpleNamespace(ledger=ledger, calls=set(), clock=Clock())
    async with in_background(partial(waiting_calls.journal_waiting_calls, runtime)):
        yield runtime
    await ledger.close()


async def complete_until_now(tmp_path):
    now = time.time() * 1000
    await until(lambda: sql(tmp_path, f"SELECT complete_until > {now} FROM journals") == [(1,)])


async def test_a_period_is_not_final_while_one_of_its_calls_is_queued(runtime, tmp_path):
    async def arrival():
        return (await report_of(runtime.ledger, query(), END_OF_MARCH + timedelta(days=1))).completeness

    runtime.calls.add(WaitingCall("queued"))
    await complete_until_now(tmp_path)
    assert "have not ended: 1" in (await arrival()).statement
    runtime.calls.clear()
    finish(runtime.ledger, "queued")
    await shipped(runtime.ledger)
    assert (await arrival()).final


async def test_a_queued_call_is_lost_at_no_cost_and_one_that_was_sent_keeps_its_line(runtime, tmp_path):
    runtime.calls |= {WaitingCall("queued"), WaitingCall("sent")}
    begin(runtime.ledger, "sent", cost=5)
    await complete_until_now(tmp_path)
    await runtime.ledger.close()
    booked = sql(tmp_path, "SELECT request_id, outcome, cost FROM calls JOIN spend USING (request_id) ORDER BY 1")
    assert booked == [("queued", "lost", 0), ("sent", "lost", 5)]


async def test_no_time_is_complete_while_a_queued_call_cannot_be_journaled(runtime, tmp_path, monkeypatch):
    await complete_until_now(tmp_path)
    monkeypatch.setattr(runtime.ledger, "begin", lambda *_: False)
    runtime.calls.add(WaitingCall("queued"))
    arrived = time.time() * 1000
    for name in ("a", "b"):  # The drain goes round, and would otherwise move the time on.
        await asyncio.sleep(0.02)
        finish(runtime.ledger, name)
        await shipped(runtime.ledger)
    assert sql(tmp_path, f"SELECT complete_until <= {arrived} FROM journals") == [(1,)]
