import asyncio
from functools import partial

import pytest

from gateway.control import background
from gateway.control.background import in_background


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(background, "RESTART_DELAY", 0)


async def crash_twice(starts, recovered):
    starts.append(1)
    if len(starts) <= 2:
        raise RuntimeError
    recovered.set()
    await asyncio.Event().wait()


async def test_a_job_that_crashes_is_logged_and_restarted(caplog):
    starts, recovered = [], asyncio.Event()
    async with in_background(partial(crash_twice, starts, recovered)):
        await asyncio.wait_for(recovered.wait(), 5)
    assert len(starts) == 3
    assert [(line.message, line.fields, line.exc_info[0]) for line in caplog.records] == 2 * [
        ("a background job failed", {"job": "crash_twice"}, RuntimeError)
    ]


async def test_a_job_that_returns_is_not_restarted(caplog):
    starts = []

    async def once():
        starts.append(1)

    async with in_background(once):
        for _ in range(10):
            await asyncio.sleep(0)
    assert starts == [1] and not caplog.records


async def test_a_job_that_fails_while_it_is_cancelled_is_logged_and_stays_stopped(caplog):
    starts = []

    async def fail_in_clean_up():
        starts.append(1)
        if len(starts) == 1:
            try:
                await asyncio.Event().wait()
            finally:
                raise RuntimeError

    async with in_background(fail_in_clean_up):
        await asyncio.sleep(0)
    assert starts == [1] and caplog.messages == ["a background job failed"]


async def test_a_block_may_have_no_jobs():
    before = asyncio.all_tasks()
    async with in_background():
        assert asyncio.all_tasks() == before
