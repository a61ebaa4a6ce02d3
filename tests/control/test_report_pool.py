import pickle
import subprocess
import sys
from operator import methodcaller
from types import SimpleNamespace

import psutil
import pytest

from gateway.control.reports import pool
from gateway.ledger.db.database import currency_of
from gateway.ledger.db.sqlite import FILE_NAME
from gateway.ledger.ledger import Ledger
from tests.support.gateway import wait_for

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture
async def ledger(tmp_path):
    opened = Ledger(tmp_path, "USD")
    await opened.open()
    yield opened
    await opened.close()


async def test_a_process_is_used_again_unless_it_is_about_to_end(ledger, monkeypatch):
    async def process_that_answers():
        assert await report_pool.run(currency_of) == "USD"
        ((process, _),) = report_pool._idle
        return process

    report_pool = pool.ReportPool(SimpleNamespace(ledger=ledger, policy=SimpleNamespace(ledger=None)))
    first = await process_that_answers()
    assert await process_that_answers() is first
    monkeypatch.setattr(pool, "_REUSED_FOR", 0)
    with await process_that_answers() as second:
        assert second is not first and first.poll() is not None


async def test_closing_the_pool_stops_its_processes(ledger):
    report_pool = pool.ReportPool(SimpleNamespace(ledger=ledger, policy=SimpleNamespace(ledger=None)))
    await report_pool.run(currency_of)
    ((process, _),) = report_pool._idle
    await report_pool.close()
    assert process.poll() is not None


def test_a_report_under_way_ends_when_its_worker_is_gone(ledger, tmp_path):
    job = (tmp_path, None, 60, methodcaller("exec_driver_sql", ENDLESS), (), {})
    command = [sys.executable, "-m", "gateway.control.reports.process"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdin.write(pickle.dumps(job))
            process.stdin.flush()
            wait_for(lambda: any(file.path.endswith(FILE_NAME) for file in process.open_files()))
            process.stdin.close()
            assert process.wait(10) == 0
        finally:
            if process.poll() is None:
                process.kill()
