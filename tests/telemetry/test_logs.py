import asyncio
import json
import logging
import os
import pty
from concurrent.futures import ThreadPoolExecutor

import orjson
import pytest

from gateway.model.record import Record
from gateway.telemetry import logs
from gateway.telemetry.hooks import CompletedCall


def log_call(log, record_json):
    log.on_call_completed(CompletedCall(None, record_json, None))


@pytest.fixture(autouse=True)
def closing_waits_for_every_line(monkeypatch):
    monkeypatch.setattr(logs, "CLOSE_TIMEOUT", 60)


def test_an_exception_is_logged_without_its_text(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = logs.JsonLog(file.fileno())
        logger = logging.Logger("gateway.test")
        logger.addHandler(log)
        try:
            raise ValueError("a secret")
        except ValueError:
            logger.exception("it failed", extra={"fields": {"user": 'a"\n\ud83e'}})
            logger.exception("it failed", extra={"fields": {"user": 'a"\n'}})
        log.close()
    text = (tmp_path / "log").read_text()
    _, line = map(json.loads, text.splitlines())
    assert (line["event"], line["user"], line["exception"]) == ("it failed", 'a"\n', "ValueError")
    assert "a secret" not in text and "test_an_exception_is_logged_without_its_text" in line["frames"][0]


@pytest.mark.parametrize(
    ("message", "arguments", "event"),
    [
        ("Cancel %s running task(s) after %.1f s", (2, 3), "Cancel 2 running task(s) after 3.0 s"),
        ("Cannot reach %s: %s", ("redis://:secret@host", OSError("secret")), "Cannot reach <str>: <OSError>"),
        ("Got %(status)d from %(url)s", ({"status": 503, "url": "secret"},), "Got 503 from <str>"),
        ("Sent %s", ({"secret": 1},), "Sent <dict>"),
        ("100% full\nsecret", (), "100% full"),
        ("Miscounted %d", (1, 2), "Miscounted %d"),
    ],
)
def test_a_librarys_line_is_filled_in_without_any_text_it_was_given(tmp_path, message, arguments, event):
    with (tmp_path / "log").open("wb") as file:
        logger = logging.Logger("library")
        logger.addHandler(log := logs.JsonLog(file.fileno()))
        logger.warning(message, *arguments)
        log.close()
    line = json.loads((tmp_path / "log").read_text())
    assert (line["event"], line["logger"]) == (event, "library")


def test_a_reader_that_stalls_blocks_nothing_and_is_told_what_it_missed(monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING_BYTES", 200_000)
    reading, writing = os.pipe()
    log = logs.JsonLog(writing)
    for number in range(5000):
        log_call(log, json.dumps({"number": number, "padding": "x" * 200}).encode())
    with os.fdopen(reading) as pipe, ThreadPoolExecutor() as threads:
        text = threads.submit(pipe.read)
        log.close()
        os.close(writing)
        lines = [json.loads(line) for line in text.result().splitlines()]
    kept = sum(line["event"] == "call" for line in lines)
    assert kept < 2000 and kept + sum(line.get("count", 0) for line in lines) == 5000


async def test_lines_written_during_a_call_carry_its_id_and_later_ones_do_not(tmp_path):
    logger, ended = logging.Logger("gateway.test"), asyncio.Event()

    async def outlive():
        await ended.wait()
        logger.warning("later")

    async def call(request_id):
        logs.bind_request_id(request_id)
        lasting = asyncio.create_task(outlive())
        await asyncio.to_thread(logger.warning, request_id)
        logger.warning(request_id)
        log_call(log, orjson.dumps({"request_id": request_id}))
        return lasting

    with (tmp_path / "log").open("wb") as file:
        logger.addHandler(log := logs.JsonLog(file.fileno()))
        lasting = await asyncio.gather(call("a"), call("b"))
        ended.set()
        await asyncio.gather(*lasting)
        log.close()
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    found = sorted((line["event"], line.get("request_id")) for line in lines if line["event"] != "call")
    assert found == [("a", "a")] * 2 + [("b", "b")] * 2 + [("later", None)] * 2


def test_a_terminal_gets_short_lines_that_a_caller_cannot_control(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    screen, terminal = pty.openpty()
    log = logs.JsonLog(terminal)
    record = Record("req_1", 0, "acme", "chat", "refused", "USD", model="\x1b[2J\nx\x9b", status=404, duration_ms=1.5)
    log_call(log, orjson.dumps(record.to_json()))
    log.close()
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.decode()[9:].rstrip() == (
        r"info    call outcome=refused status=404 tenant=acme model=\x1b[2J\nx\x9b ms=1.5 tokens=0+0 cost=0 "
        "request_id=req_1"
    )
