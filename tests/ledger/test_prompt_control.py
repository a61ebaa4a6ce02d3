"""The guard and the registry as workers run them, on a real ledger."""

import asyncio
import itertools
import time
from types import SimpleNamespace

import orjson
import pytest
import yaml

from gateway.config.reload import PolicySource
from gateway.control import prompts as control
from gateway.control.guard import guard_rollouts
from gateway.control.prompt_copies import FILE_NAME, PromptCopies
from gateway.control.prompt_sync import PromptSync
from gateway.ledger.errors import BadQuery, LedgerError
from gateway.ledger.prompts import feedback, observations, rollbacks
from gateway.ledger.prompts.report import PromptQuery, prompt_report
from gateway.model.clock import Clock
from gateway.pipeline.rollouts import Rollouts
from gateway.state.traffic import Traffic
from tests.ledger.books import drained, finish, on_both, on_postgres, until
from tests.support.policies import policy_for

NEW, OLD = "2.0.0", "1.0.0"
IDS = itertools.count()


@pytest.fixture
def worker(tmp_path, open_ledger):
    async def start(percent=10, text="new"):
        folder = tmp_path / f"worker-{next(IDS)}"
        folder.mkdir()
        rollout = [{"version": NEW, "percent": percent}, {"version": OLD, "percent": 100 - percent}]
        faq = {"versions": {OLD: {"system": "old"}, NEW: {"system": text}}, "rollout": rollout, "guard": True}
        (folder / "p.yaml").write_text(yaml.safe_dump(policy_for("http://127.0.0.1:1", prompts={"faq": faq})))
        source, posts = PolicySource(folder / "p.yaml"), []
        it = SimpleNamespace(policy=source.current, ledger=await open_ledger(), rollouts=Rollouts(), clock=Clock())
        it.source, it.posts, it.faq = source, posts, source.current.prompts["faq"]
        alerts = SimpleNamespace(post=lambda _, event, text, fields: posts.append((event, fields)))
        it.folder, it.sync = folder, PromptSync(it, alerts, PromptCopies(folder, None))
        await it.sync.run_once()
        return it

    return start


async def calls(worker, version, users, each=1, name="u", **fields):
    fields = {"at": None, "prompt": "faq", "prompt_version": version, "assigned": True, "duration_ms": 100} | fields
    await asyncio.sleep(0.002)  # times are whole milliseconds
    records = [
        finish(worker.ledger, f"r{next(IDS)}", **{"user": f"{name}{version}-{n}"} | fields)
        for n in range(users)
        for _ in range(each)
    ]
    await drained(worker.ledger)
    await asyncio.sleep(0.002)
    return records


async def rolled_back(*workers):
    await asyncio.gather(*(guard_rollouts(one.ledger, [one.faq], one.clock) for one in workers))
    await asyncio.gather(*(one.sync.run_once() for one in workers))
    [agreed] = {NEW in one.rollouts.rolled_back.get("faq", ()) for one in workers}
    return agreed


def report(worker, **options):
    return worker.ledger.analyse(lambda db: prompt_report(db, worker.faq, PromptQuery("faq", **options), time.time()))


@on_both
async def test_workers_roll_back_once_with_evidence_and_a_resume_starts_afresh(worker):
    one, two = await worker(), await worker()
    await calls(one, OLD, 200)
    await calls(two, NEW, 40, outcome="error")
    assert await rolled_back(one, two)
    [(event, fields)] = one.posts + two.posts
    evidence = fields["evidence"]
    assert (event, evidence["measure"], evidence["candidate"], evidence["stable"]) == (
        "prompt.rollback",
        "error_rate",
        1,
        0,
    )
    assert (await report(one)).verdict.startswith("2.0.0 is rolled back: its error rate was 100.0% against 0.0%")

    await one.ledger.write(lambda db: rollbacks.resume(db, one.faq, None, "ana", "fixed", time.time()))
    await calls(one, OLD, 200)
    await calls(one, NEW, 40, name="later")
    assert not await rolled_back(one, two)
    history = await one.ledger.read(lambda db: rollbacks.history(db, "faq"))
    actions = [("ana", "prompt.resume"), ("guard", "prompt.rollback"), ("policy", "prompt.rollout")]
    assert [(entry.actor, entry.action) for entry in history] == actions


async def test_hits_chosen_versions_and_one_user_are_no_evidence(worker):
    one = await worker()
    await calls(one, OLD, 200, 30, cache="hit", duration_ms=1, attempts=[])
    await calls(one, OLD, 200)
    await calls(one, NEW, 60)
    await calls(one, NEW, 60, name="tester", outcome="error", assigned=False)
    await calls(one, NEW, 1, 500, name="heavy", outcome="error")
    await calls(one, NEW, 1, 500, user=None, rollout_bucket=7, outcome="error")
    assert not await rolled_back(one)


async def test_an_outage_after_the_share_was_raised_is_not_the_candidates_fault(worker):
    before = await worker(10)
    await calls(before, OLD, 900)
    after = await worker(50)
    for version in (OLD, NEW):
        await calls(after, version, 100, name="later", outcome="error")
    assert not await rolled_back(before, after)


@on_both
async def test_a_heavy_user_cannot_crowd_out_the_evidence(worker, monkeypatch):
    monkeypatch.setattr(observations, "GUARD_CALLS", 200)
    one = await worker()
    await calls(one, OLD, 150)
    await calls(one, NEW, 40, outcome="error")
    await calls(one, NEW, 1, 300, name="heavy")
    assert await rolled_back(one)


async def test_a_tenant_whose_calls_are_all_refused_cannot_hide_a_fault(worker, monkeypatch):
    monkeypatch.setattr(observations, "GUARD_CALLS", 200)
    one = await worker(50)
    await calls(one, OLD, 100)
    await calls(one, NEW, 40, outcome="error")
    for version in (OLD, NEW):
        await calls(one, version, 250, name="out of budget", outcome="refused", attempts=[])
    assert await rolled_back(one)


async def test_refusals_that_only_the_candidate_meets_count_against_it(worker):
    one = await worker()
    await calls(one, OLD, 200)
    await calls(one, NEW, 40, outcome="refused", attempts=[])
    assert await rolled_back(one)


@on_both
async def test_a_call_has_one_vote_and_late_votes_are_judged(worker):
    one = await worker()
    old, new = await calls(one, OLD, 100), await calls(one, NEW, 50)
    assert not await rolled_back(one)
    votes = [(record, True) for record in old[:50] + new] + [(record, False) for record in new * 2]
    await one.ledger.write(lambda db: [feedback.vote(db, *vote, time.time()) for vote in votes], 60)
    rows = (await report(one)).rows()
    assert [(row["rated_rate"], row["negative_feedback_rate"]) for row in rows] == [(1, 1), (0.5, 0)]
    await asyncio.sleep(0.11)  # the pause after a look at 50 calls
    assert await rolled_back(one)


@on_both
async def test_a_report_reads_only_the_latest_calls_and_says_so(worker):
    one = await worker()
    await calls(one, OLD, 10)
    await calls(one, NEW, 3, assigned=False)
    await calls(one, OLD, 4)
    cut = await report(one, max_calls=7)
    assert [row["requests"] for row in cut.rows()] == [3, 4]
    assert "latest 7 calls" in cut.notes[0]
    assert [row["requests"] for row in (await report(one, guard_only=True)).rows()] == [0, 14]
    assert orjson.loads(orjson.dumps(cut.to_json()))["against"] == OLD


@on_both
async def test_the_first_content_stored_wins_and_an_edit_is_alerted_on_once(worker):
    one, two = await worker(), await worker(text="edited")
    for it in (one, two):
        it.rollouts.note_use("faq", it.faq.versions[NEW])
    for it in (two, one):
        await it.sync.save_served()
    three = await worker()
    for it in (one, two, three):
        await it.sync.run_once()
        assert it.rollouts.as_served("faq", it.faq.versions[NEW]).system({}) == "edited"
    assert [event for event, _ in one.posts + two.posts + three.posts] == ["prompt.edit_ignored"]


async def test_the_stable_version_cannot_be_rolled_back(worker):
    one = await worker()
    with pytest.raises(BadQuery, match="stable version"):
        await one.ledger.write(lambda db: rollbacks.roll_back(db, one.faq, OLD, "ana", "", time.time()))


@on_postgres
async def test_control_outlasts_a_database_that_is_down(worker, server, monkeypatch, caplog):
    monkeypatch.setattr(control, "INTERVAL", 0.02)
    one = await worker()
    await one.ledger.write(lambda db: rollbacks.roll_back(db, one.faq, None, "ana", "", time.time()))
    running = control.prompt_control(one, one.source, None, one.folder)
    with server.down():
        await running.__aenter__()
        one.rollouts.note_use("faq", one.faq.versions[OLD])
    try:
        await until(lambda: one.rollouts.rolled_back and not one.rollouts.unsaved)
    finally:
        await running.__aexit__(None, None, None)
    assert "prompt control is failing" in caplog.messages


@on_postgres
async def test_a_worker_that_starts_with_no_database_follows_the_copies(worker, server, tmp_path, caplog):
    one, edited = await worker(), await worker(text="edited")
    redis = Traffic(one.policy, one.clock)  # in memory, and shared by being the same object
    running = PromptSync(one, None, PromptCopies(one.folder, redis))

    async def change(how):
        await one.ledger.write(lambda db: how(db, one.faq, None, "ana", "", time.time()))
        await running.run_once()

    async def started(folder, shared):
        edited.rollouts = Rollouts()
        with pytest.raises(LedgerError):
            await PromptSync(edited, None, PromptCopies(folder, shared)).run_once()
        return edited.rollouts.rolled_back, edited.rollouts.as_served("faq", edited.faq.versions[NEW]).system({})

    one.rollouts.note_use("faq", one.faq.versions[NEW])
    await change(rollbacks.roll_back)
    older = (one.folder / FILE_NAME).read_bytes()
    with server.down():
        assert await started(one.folder, None) == ({"faq": {NEW}}, "new")
        (tmp_path / FILE_NAME).write_bytes(older[:-9])
        assert await started(tmp_path, redis) == ({"faq": {NEW}}, "edited")
        assert "the copy of prompts' state cannot be read" in caplog.messages
    await change(rollbacks.resume)
    (tmp_path / FILE_NAME).write_bytes(older)
    with server.down():
        assert await started(one.folder, None) == await started(tmp_path, redis) == ({}, "new")
