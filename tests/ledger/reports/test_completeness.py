from datetime import UTC, datetime

import pytest

from gateway.ledger import offline
from gateway.ledger.db import schema
from gateway.ledger.period import to_milliseconds
from tests.ledger.support import begin, connect, finish, on_both, query, report_of, shipped

APRIL = datetime(2026, 4, 2, tzinfo=UTC)


def at(text):
    return text and to_milliseconds(datetime.fromisoformat(f"2026-{text}Z"))


@pytest.mark.parametrize(
    ("heard", "closed", "now", "complete", "final"),
    [
        ("04-01T00:00:00", None, "04-02T00:00", True, True),
        ("03-31T23:59:59", None, "04-02T00:00", False, False),
        (None, None, "04-02T00:00", False, False),
        ("03-20T00:00:00", "03-25T00:00", "04-02T00:00", True, True),
        ("03-20T00:00:00", None, "03-20T00:00:20", True, False),
        ("03-20T00:00:00", None, "03-20T00:01:00", False, False),
        ("03-31T23:59:59", None, "04-01T00:00:05", True, False),
    ],
)
async def test_a_period_is_complete_once_every_replica_has_passed_its_end(ledger, heard, closed, now, complete, final):
    row = {"name": "far", "opened_at": at("02-01T00:00"), "segment": 1, "byte_offset": 0}
    row |= {"complete_until": at(heard), "closed_at": at(closed)}
    await ledger.write(lambda connection: connection.execute(schema.journals.insert(), row))
    completeness = (await report_of(ledger, query(), datetime.fromisoformat(f"2026-{now}Z"))).completeness
    assert (completeness.complete, completeness.final) == (complete, final)
    assert ("The journal far" in completeness.statement) is not complete


@on_both
async def test_a_period_is_not_final_while_one_of_its_calls_runs(ledger):
    begin(ledger, "a")
    await shipped(ledger)
    assert "have not ended: 1" in (await report_of(ledger, query(), APRIL)).completeness.statement
    finish(ledger, "a")
    await shipped(ledger)
    assert (await report_of(ledger, query(), APRIL)).completeness.final


async def test_a_command_waits_for_a_running_worker_and_leaves_its_open_calls_alone(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(offline, "CATCH_UP_TIMEOUT", 30)
    begin(ledger, "running")
    finish(ledger, "done")
    report = offline.read_spend(data_dir, None, query(), APRIL)
    assert report.total[:4] == (1, 100, 20, 400_000) and report.completeness.complete


async def test_a_command_says_when_a_worker_is_behind(ledger, data_dir, monkeypatch):
    monkeypatch.setattr(offline, "CATCH_UP_TIMEOUT", 0)
    with connect(data_dir) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        finish(ledger, "a")
        report = offline.read_spend(data_dir, None, query(), APRIL)
    assert report.groups == [] and "its worker is behind" in report.completeness.statement
