import asyncio
import queue
import threading

import pytest

from gateway.config.policy import Identity
from gateway.upstream.credentials.base import bearer
from gateway.upstream.credentials.refresher import (
    GIVE_UP_AFTER,
    MAX_THREADS,
    CredentialRefresher,
    CredentialUnavailable,
)


class Bench:
    """A keeper whose fetches block until the test answers them, on a clock that the test moves on."""

    def __init__(self, monkeypatch):
        loop = asyncio.get_running_loop()
        self.skipped, self.fetches, self.answers, real = 0, 0, queue.Queue(), loop.time
        monkeypatch.setattr(loop, "time", lambda: real() + self.skipped)
        self.keeper = CredentialRefresher(Identity("google"), lambda _: self._fetch)

    def _fetch(self):
        self.fetches += 1
        if isinstance(answer := self.answers.get(timeout=60), Exception):
            raise answer
        return bearer(answer, 3600)

    async def token(self, answer=None):
        if answer:
            self.answers.put(answer)
        return (await self.keeper.get()).secrets[0]


@pytest.fixture
async def bench(monkeypatch):
    return Bench(monkeypatch)


async def test_a_token_is_renewed_before_it_expires_and_no_call_waits_for_that(bench):
    assert await bench.token("old") == "old"
    bench.skipped = 3400
    assert [await bench.token() for _ in range(5)] == ["old"] * 5
    bench.skipped = 3401
    bench.answers.put("new")
    async with asyncio.timeout(30):
        while await bench.token() != "new":  # noqa: ASYNC110
            await asyncio.sleep(0.001)
    assert bench.fetches == 2


async def test_an_expired_token_is_never_used_and_a_failed_fetch_is_not_repeated_at_once(bench):
    await bench.token("old")
    bench.skipped = 3600
    bench.answers.put(OSError("quotes a secret"))
    for _ in range(3):
        with pytest.raises(CredentialUnavailable, match=r"^OSError$"):
            await bench.token()
    bench.skipped += 6
    assert (await bench.token("new"), bench.fetches) == ("new", 3)


async def test_a_fetch_that_hangs_fails_its_calls_and_is_not_joined_by_another(bench):
    leaving, waiting = asyncio.create_task(bench.token()), asyncio.create_task(bench.token())
    await asyncio.sleep(0)
    leaving.cancel()
    bench.skipped = 11
    for call in (waiting, bench.token()):
        with pytest.raises(CredentialUnavailable, match="within 10 s"):
            await call
    assert bench.fetches <= 1
    bench.answers.put("late")


async def test_a_token_that_would_break_a_header_is_refused(bench):
    with pytest.raises(CredentialUnavailable, match="ValueError"):
        await bench.token("one\r\nx-more: two")


@pytest.mark.parametrize(("hanging", "recovers"), [(MAX_THREADS - 1, True), (MAX_THREADS, False)])
async def test_fetches_that_never_end_are_left_behind_up_to_a_bound(bench, hanging, recovers):
    release, opened = threading.Event(), asyncio.Queue()
    loop, hangs = asyncio.get_running_loop(), iter(range(hanging))

    def opener(_):
        if next(hangs, None) is not None:
            loop.call_soon_threadsafe(opened.put_nowait, None)
            release.wait(60)
        return lambda: bearer("fresh", 3600)

    bench.keeper = CredentialRefresher(Identity("aws"), opener)
    try:
        for _ in range(hanging):
            call = asyncio.create_task(bench.token())
            await opened.get()
            bench.skipped += GIVE_UP_AFTER
            with pytest.raises(CredentialUnavailable):
                await call
        if recovers:
            assert await bench.token() == "fresh"
        else:
            with pytest.raises(CredentialUnavailable, match="within 10 s"):
                await bench.token()
    finally:
        release.set()
