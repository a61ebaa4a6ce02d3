import subprocess
import sys
from contextlib import ExitStack

import pytest

from gateway.ledger import database, drain
from gateway.ledger.ledger import Ledger


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(drain, "INTERVAL", 0.01)
    monkeypatch.setattr(drain, "ADOPTION_INTERVAL", 0.01)
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0.5)


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def open_ledger(data_dir):
    opened = []

    async def start(currency="USD"):
        ledger = Ledger(data_dir, currency)
        opened.append(ledger)
        await ledger.open()
        return ledger

    yield start
    for ledger in opened:
        await ledger.close()


@pytest.fixture
async def ledger(open_ledger):
    return await open_ledger()


@pytest.fixture
def start_worker(data_dir, pytestconfig):
    with ExitStack() as running:

        def start(scenario):
            command = [sys.executable, "-m", "tests.ledger.worker", scenario, str(data_dir)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            worker = running.enter_context(subprocess.Popen(command, cwd=pytestconfig.rootpath, text=True, **pipes))
            running.callback(worker.kill)
            return worker

        yield start
