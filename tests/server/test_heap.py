import asyncio
import platform

import psutil
import pytest

from gateway.server.process import tuning
from tests.state.world import eventually


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
async def test_memory_freed_between_live_blocks_goes_back_to_the_system(monkeypatch):
    monkeypatch.setattr(tuning, "TRIM_EVERY", 0.01)
    blocks = [b"x" * (60_000 + number) for number in range(1000)]
    blocks = blocks[::-10]
    before = psutil.Process().memory_info().rss
    trimming = asyncio.create_task(tuning.keep_trimming())
    await eventually(lambda: psutil.Process().memory_info().rss < before - 40_000_000)
    trimming.cancel()
