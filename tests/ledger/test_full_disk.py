"""The journal on a disk that is full or broken. The database is on another disk, and is locked where it must fail."""

import errno
import os
import shutil
from contextlib import contextmanager

import pytest

from gateway.ledger import offline
from gateway.ledger.journal import shipper, writer
from gateway.ledger.journal.files import Journal
from tests.ledger.support import (
    attempt,
    connect,
    finish,
    gives_up_on_locks,
    journal_line,
    leave_journal,
    line,
    on_both,
    outcomes,
    query,
    report_of,
    rows,
    shipped,
    sql,
    until,
)


class Disk:
    """Stands between the journal and the system. When it is full, a file can still be overwritten but cannot grow."""

    def __init__(self, monkeypatch):
        self.state = "sound"
        self._pwrite, self._fallocate = os.pwrite, os.posix_fallocate
        self._last_block = 100  # so that the first write to fail is torn
        monkeypatch.setattr(os, "pwrite", self.pwrite)
        monkeypatch.setattr(os, "posix_fallocate", self.fallocate)

    def pwrite(self, descriptor, data, offset):
        if self.state == "broken":
            raise OSError(errno.EIO, "Input/output error")
        if self.state == "full":
            room = os.fstat(descriptor).st_size - offset
            if room <= 0:
                room, self._last_block = self._last_block, 0
            if not (data := data[:room]):
                raise OSError(errno.ENOSPC, "No space left on device")
        return self._pwrite(descriptor, data, offset)

    def fallocate(self, descriptor, offset, length):
        if self.state != "sound":
            raise OSError(errno.ENOSPC, "No space left on device")
        self._fallocate(descriptor, offset, length)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


@pytest.fixture
def no_watching(monkeypatch):
    """A write, not the periodic check, is then the first to meet the fault."""
    monkeypatch.setattr(writer, "INTERVAL", 3600)


@contextmanager
def database_locked(data_dir):
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        yield


def begin(ledger, request_id, cost=1):
    return ledger.begin(request_id, line(request_id, outcome="lost", attempts=[attempt(cost, source="estimated")]))


def refuse(ledger, request_id):
    finish(ledger, request_id, outcome="refused", attempts=[])


async def test_a_full_disk_is_noticed_without_a_call_and_so_is_its_end(disk, ledger, caplog):
    disk.state = "full"
    await until(lambda: not ledger.can_record)
    assert not begin(ledger, "a") and not ledger.health().journal_writable
    disk.state = "sound"
    await until(lambda: ledger.can_record)
    assert begin(ledger, "b")
    await ledger.close()
    assert caplog.messages[:2] == ["ledger journal cannot be written", "ledger journal can be written again"]


async def test_running_out_of_descriptors_does_not_stop_calls(ledger, monkeypatch):
    tries = []

    def fail(**_):
        tries.append(1)
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(writer.tempfile, "TemporaryFile", fail)
    await until(lambda: len(tries) > 1)
    assert begin(ledger, "a")


async def test_a_refused_line_leaves_no_trace_and_the_one_before_it_stands(disk, no_watching, ledger, data_dir):
    assert begin(ledger, "running", cost=1)
    disk.state = "full"
    assert not begin(ledger, "refused") and not begin(ledger, "running", cost=2)
    disk.state = "sound"
    await ledger.close()
    assert sql(data_dir, "SELECT request_id, cost FROM spend") == [("running", 1)]
    assert sql(data_dir, "SELECT * FROM set_aside") == []


@gives_up_on_locks
async def test_calls_in_flight_survive_a_crash_on_a_full_disk(disk, no_watching, ledger, open_ledger, data_dir):
    assert begin(ledger, "a") and begin(ledger, "running")
    with database_locked(data_dir):
        disk.state = "full"
        finish(ledger, "a", cost=7)
        finish(ledger, "hit", attempts=[], cache="hit")
        shutil.copytree(data_dir / "journals", data_dir / "crashed" / "journals")
    disk.state = "sound"
    await open_ledger(folder=data_dir / "crashed")
    assert outcomes(data_dir / "crashed") == {"a": "ok", "hit": "ok", "running": "lost"}
    assert sql(data_dir / "crashed", "SELECT * FROM set_aside") == []


@gives_up_on_locks
async def test_refusals_crowd_out_no_billed_call_at_a_stop_without_disk_or_database(
    disk, open_ledger, data_dir, monkeypatch, caplog
):
    monkeypatch.setattr(writer, "MIN_RESERVE_BYTES", 20_000)
    monkeypatch.setattr(writer, "MAX_REFUSAL_BUFFER_BYTES", 40_000)
    ledger = await open_ledger()
    billed = [f"billed{n}" for n in range(30)]  # more than the smallest reserve holds
    assert all(begin(ledger, name) for name in billed)
    [reserve] = data_dir.glob("journals/*/reserve")
    await until(lambda: reserve.stat().st_size >= 2 * 30 * len(line("billed0")))
    with database_locked(data_dir):
        disk.state = "full"
        await until(lambda: not ledger.can_record)
        for n in range(200):
            refuse(ledger, f"refused{n}")
        for name in billed:
            finish(ledger, name)
        await ledger.close()
    assert ledger.health().dropped_lines == 0 and "ledger has no room to record refusals" in caplog.messages
    disk.state = "sound"
    assert (await report_of(await open_ledger(), query())).completeness.final
    booked = outcomes(data_dir)
    assert [booked[name] for name in billed] == ["ok"] * 30 and booked["refused0"] == "refused"


@on_both
@pytest.mark.parametrize("state", ["full", "broken"])
async def test_a_sound_database_gets_every_record_during_the_outage(disk, ledger, state):
    assert begin(ledger, "a")
    disk.state = state
    finish(ledger, "a")
    refuse(ledger, "b")
    await shipped(ledger)
    assert await rows(ledger, "SELECT request_id, outcome FROM calls ORDER BY 1") == [("a", "ok"), ("b", "refused")]
    assert await rows(ledger, "SELECT * FROM in_flight") == []


@on_both
async def test_what_waits_in_memory_is_booked_at_a_stop(disk, open_ledger, monkeypatch):
    monkeypatch.setattr(shipper, "INTERVAL", 3600)
    ledger = await open_ledger()
    assert begin(ledger, "a")
    disk.state = "broken"
    finish(ledger, "a")
    await ledger.close()
    assert ledger.health().dropped_lines == 0
    assert await rows(await open_ledger(), "SELECT outcome FROM calls") == [("ok",)]


@gives_up_on_locks
async def test_what_waits_in_memory_is_written_once_the_disk_is_back(disk, ledger, data_dir):
    with database_locked(data_dir):
        disk.state = "broken"
        finish(ledger, "a")
        disk.state = "sound"
        await until(lambda: ledger.can_record)
        assert journal_line(b"F", "a") in [path.read_bytes() for path in data_dir.glob("journals/*/*.v1")]
    await shipped(ledger)
    assert outcomes(data_dir) == {"a": "ok"}


@gives_up_on_locks
async def test_records_that_nothing_can_take_are_counted_and_reports_say_so(disk, open_ledger, data_dir, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BUFFER_BYTES", 10 * len(journal_line(b"F", "r10")))
    ledger = await open_ledger()
    with database_locked(data_dir):
        disk.state = "broken"
        for n in range(10, 25):
            finish(ledger, f"r{n}")
    await shipped(ledger)
    await ledger.close()
    assert ledger.health().dropped_lines == 5 and len(outcomes(data_dir)) == 10
    ledger = await open_ledger()
    assert (
        "may be lost for good between 2026-03-10 12:00:00" in (await report_of(ledger, query())).completeness.statement
    )
    assert (await report_of(ledger, query(first="2026-03-11"))).completeness.complete


async def test_a_worker_starts_on_a_full_disk_and_books_the_backlog_that_fills_it(disk, open_ledger, data_dir):
    backlog = leave_journal(data_dir, journal_line(b"F", "old"))
    disk.state = "full"
    ledger = await open_ledger()
    assert not ledger.can_record and not backlog.exists()
    disk.state = "sound"
    await until(lambda: ledger.can_record)
    finish(ledger, "new")
    await ledger.close()
    assert outcomes(data_dir) == {"old": "ok", "new": "ok"}


async def test_a_report_does_not_take_the_rest_of_the_reserve_for_missing_records(disk, ledger, data_dir):
    disk.state = "full"
    finish(ledger, "a")
    await shipped(ledger)
    with offline.open_existing_ledger(data_dir, None, query().period.timezone) as store:
        [journal] = Journal.all_in(data_dir)
        assert store.position(journal.name) == journal.end()
