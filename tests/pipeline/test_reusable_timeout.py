"""`ReusableTimeout`, on virtual time."""

import asyncio
from contextlib import closing

import pytest

from gateway.pipeline.reusable_timeout import ReusableTimeout


@pytest.mark.parametrize("seconds", [1, 30])
async def test_a_moved_deadline_replaces_the_first(seconds):
    now = asyncio.get_running_loop().time
    began = now()
    with closing(ReusableTimeout()) as timeout, pytest.raises(TimeoutError), timeout.expire_in(10):
        await asyncio.sleep(5)
        timeout.expire_in(seconds)
        await asyncio.sleep(100)
    assert now() - began == pytest.approx(5 + seconds) and not asyncio.current_task().cancelling()


async def test_time_between_blocks_does_not_count_and_every_block_can_expire():
    with closing(ReusableTimeout()) as timeout:
        for _ in range(2):
            with timeout.expire_in(2):
                await asyncio.sleep(1)
            await asyncio.sleep(10)
            with pytest.raises(TimeoutError), timeout.expire_in(2):
                await asyncio.sleep(3)


async def test_a_cancellation_that_comes_with_the_deadline_is_not_swallowed():
    async def wait():
        with closing(ReusableTimeout()) as timeout, timeout.expire_in(1):
            try:
                await asyncio.sleep(5)
            finally:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(wait())
