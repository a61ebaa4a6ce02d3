import asyncio
import os
import shutil
import threading

import pytest

from gateway.ledger import ledger as ledger_module
from gateway.ledger import search
from gateway.ledger.db.sqlite import FILE_NAME
from gateway.ledger.errors import LedgerError
from gateway.ledger.journal import shipper, writer
from tests.ledger.support import (
    attempt,
    begin,
    connect,
    finish,
    gives_up_on_locks,
    line,
    on_both,
    outcomes,
    rows,
    shipped,
    sql,
    until,
)


async def test_a_record_is_found_at_once_on_its_worker_and_only_by_its_tenant(ledger):
    record = finish(ledger, "a")
    assert await ledger.find("a", "acme") == record
    assert await ledger.find("a", "globex") is None


@on_both
async def test_another_worker_finds_the_same_bytes_once_shipped(ledger, open_ledger):
    other = await open_ledger()
    record = finish(ledger, "a", user="प्रिया\x00\n\t", tags={"b": "1", "a": "2"})
    await shipped(ledger)
    assert await other.find("a", "acme") == record
    assert await other.find("a", "globex") is None


@on_both
async def test_a_response_leads_to_its_call_on_any_worker_for_its_tenant_only(ledger, open_ledger):
    other = await open_ledger()
    finish(ledger, "tagged", tags={"response_id": "resp_1"})
    record = finish(ledger, "a", attempts=[attempt(response_id="resp_1"), attempt(response_id="resp_2")])
    assert await ledger.find_response("resp_1", "acme") == record
    await shipped(ledger)
    for worker in (ledger, other):
        assert [await worker.find_response(name, "acme") for name in ("resp_1", "resp_2")] == [record, record]
        assert await worker.find_response("resp_1", "globex") is None
        assert await worker.find_response("\x00", "acme") is None


@pytest.mark.parametrize("request_id", ["", "nothing", "\x00", "\ud800", "' OR 1=1 --"])
async def test_an_unknown_id_is_not_found(ledger, request_id):
    finish(ledger, "a")
    await shipped(ledger)
    assert await ledger.find(request_id, "acme") is None


async def test_a_call_in_flight_is_not_booked_until_it_ends(ledger, open_ledger, data_dir):
    begin(ledger, "a")
    await shipped(ledger)
    other = await open_ledger()
    assert await ledger.find("a", "acme") is None and await other.find("a", "acme") is None
    finish(ledger, "a")
    await shipped(ledger)
    assert outcomes(data_dir) == {"a": "ok"}
    assert sql(data_dir, "SELECT * FROM in_flight") == []


async def test_closing_books_everything_and_leaves_no_journal(ledger, data_dir):
    finish(ledger, "done")
    begin(ledger, "running")
    await ledger.close()
    assert outcomes(data_dir) == {"done": "ok", "running": "lost"}
    assert list((data_dir / "journals").iterdir()) == []
    assert sql(data_dir, "SELECT closed_at IS NOT NULL FROM journals") == [(1,)]


@on_both
async def test_a_call_that_begins_again_and_again_has_one_row_and_its_last_line_stands(ledger, open_ledger):
    for cost in range(1, 301):
        begin(ledger, "long", cost=cost)
    await shipped(ledger)
    assert await rows(ledger, "SELECT request_id FROM in_flight") == [("long",)]
    await ledger.close()
    assert await rows(await open_ledger(), "SELECT cost FROM spend") == [(300,)]


async def test_the_file_alone_has_every_record_after_a_stop_though_another_program_has_it_open(ledger, data_dir):
    with connect(data_dir) as other:
        other.execute("SELECT count(*) FROM calls").fetchall()
        finish(ledger, "a")
        await ledger.close()
        (copy := data_dir / "copy").mkdir()
        shutil.copy(data_dir / FILE_NAME, copy)
    assert outcomes(copy) == {"a": "ok"}


@gives_up_on_locks
async def test_the_journal_is_synced_while_the_database_is_away(ledger, data_dir, monkeypatch):
    synced, fsync = {}, os.fsync

    def note_and_sync(descriptor):
        before = os.fstat(descriptor)
        fsync(descriptor)
        synced[before.st_ino] = before.st_size

    monkeypatch.setattr(os, "fsync", note_and_sync)
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        finish(ledger, "a")
        [segment] = data_dir.glob("journals/*/*.v1")
        await until(lambda: synced.get(segment.stat().st_ino) == segment.stat().st_size)
        await until(lambda: segment.parent.stat().st_ino in synced)


async def test_a_record_after_closing_is_reported_not_raised(ledger, caplog):
    await ledger.close()
    finish(ledger, "late")
    assert ledger.health().dropped_lines == 1 and "ledger is dropping records" in caplog.messages


async def test_old_records_leave_memory_and_come_from_the_database(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_RECENT_BYTES", 5000)
    records = [finish(ledger, f"r{n}") for n in range(20)]
    await shipped(ledger)
    assert await ledger.find("r0", "acme") == records[0]
    sql(data_dir, "DELETE FROM calls")
    assert await ledger.find("r0", "acme") is None
    assert await ledger.find("r19", "acme") == records[19]


@gives_up_on_locks
async def test_calls_go_on_while_the_database_is_locked_and_arrive_later(ledger, data_dir, caplog):
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        for n in range(1500):
            finish(ledger, f"r{n}")
        await until(lambda: not ledger.health().database_writable)
        health = ledger.health()
        assert health.journal_writable and health.unbooked_bytes > 10**6 and health.oldest_unbooked_seconds > 0
        assert await ledger.find("r1499", "acme") and await ledger.find("unknown", "acme") is None
    await shipped(ledger)
    assert len(outcomes(data_dir)) == 1500 and ledger.health().database_writable
    assert caplog.messages == ["ledger database cannot be written", "ledger database can be written again"]


@gives_up_on_locks
async def test_a_worker_starts_and_stops_while_the_database_is_locked(ledger, open_ledger, data_dir):
    await ledger.close()
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        second = await open_ledger()
        finish(second, "a")
        await second.close()
    assert outcomes(data_dir) == {}
    await open_ledger()
    assert outcomes(data_dir) == {"a": "ok"}


async def test_a_database_that_fails_a_read_is_an_error_not_a_missing_record(ledger, data_dir):
    sql(data_dir, "ALTER TABLE calls RENAME TO elsewhere")
    with pytest.raises(LedgerError, match="did not answer"):
        await ledger.find("a", "acme")


async def test_reads_of_a_stuck_database_time_out_and_do_not_pile_up(ledger, monkeypatch):
    unstuck, started = threading.Event(), []
    monkeypatch.setattr(
        search, "find_tenant_record", lambda _, request_id, tenant: (started.append(request_id), unstuck.wait(30))[0]
    )
    with monkeypatch.context() as patch:
        patch.setattr(ledger_module, "FIND_TIMEOUT", 0.05)
        results = await asyncio.gather(*(ledger.find(f"r{n}", "acme") for n in range(20)), return_exceptions=True)
    unstuck.set()
    assert all(isinstance(result, LedgerError) for result in results)
    assert await ledger.find("after", "acme") is None
    assert len(started) <= 3


async def test_journal_files_go_once_shipped_even_under_a_long_call(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 10_000)
    begin(ledger, "long")
    for n in range(200):
        finish(ledger, f"r{n}")
        if n % 20 == 0:
            await shipped(ledger)
    await shipped(ledger)
    [folder] = (data_dir / "journals").iterdir()
    await until(lambda: len(list(folder.glob("*.v1"))) > 1 or not (folder / "00000001.v1").exists())
    finish(ledger, "r200")  # The shipper leaves a segment once there is a line in the next.
    await until(lambda: not (folder / "00000001.v1").exists())
    await ledger.close()
    assert outcomes(data_dir) == {"long": "lost"} | {f"r{n}": "ok" for n in range(201)}


@pytest.mark.parametrize(
    ("poison", "reason"),
    [
        (b"{not json", "JSON is malformed"),
        (b"[]", "Expected `object`"),
        (b'{"request_id": "bad"}', "missing required field"),
        (b'"\xff"', "utf-8"),
        (line("other"), "another request id"),
        (line("bad", currency="EUR"), "in EUR"),
        (line("bad", cost=2**63), "64 bits"),
        (line("bad", attempts=[attempt(tokens=(2**60, 1))]), "input_tokens"),
        (line("bad", at="9999-12-31T12:00:00Z"), "year 9999"),
        (line("bad").replace(b'"0.0004"', b'"4e-4"'), "invalid literal"),
        (line("bad").replace(b'"0.0004"', b'"0.0000000001"'), "nine decimals"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_poison_record_is_set_aside_and_its_call_booked_as_lost(ledger, data_dir, caplog, poison, reason):
    begin(ledger, "bad")
    ledger.finish("bad", "acme", poison)
    finish(ledger, "good")
    await ledger.close()
    assert outcomes(data_dir) == {"bad": "lost", "good": "ok"}
    [(kept, why)] = sql(data_dir, "SELECT line, reason FROM set_aside")
    assert kept == poison and reason in why
    assert "ledger set aside lines that it cannot book" in caplog.messages


@pytest.mark.parametrize("same_batch", [True, False])
async def test_a_call_is_booked_once_and_a_different_second_record_is_set_aside(ledger, data_dir, same_batch):
    finish(ledger, "a", cost=1)
    if not same_batch:
        await shipped(ledger)
    second = finish(ledger, "a", cost=2)
    begin(ledger, "a")
    await ledger.close()
    assert sql(data_dir, "SELECT cost FROM spend") == [(1,)]
    assert sql(data_dir, "SELECT line FROM set_aside") == [(second,)]


async def test_the_database_says_until_when_a_worker_is_complete(open_ledger, data_dir, monkeypatch):
    # A round that began just before the call may book it, and then only the next heartbeat covers its time.
    monkeypatch.setattr(shipper, "HEARTBEAT_INTERVAL", 0.1)
    ledger = await open_ledger()
    finish(ledger, "a", at=None)
    await shipped(ledger)
    await until(lambda: sql(data_dir, "SELECT complete_until >= started_at FROM journals, calls") == [(1,)])
    assert sql(data_dir, "SELECT closed_at FROM journals") == [(None,)]
