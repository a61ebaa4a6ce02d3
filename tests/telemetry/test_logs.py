import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor

from gateway.telemetry import logs


def test_an_exception_is_logged_without_its_text(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        log = logs.Log(file.fileno())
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


def test_a_reader_that_stalls_blocks_nothing_and_is_told_what_it_missed(monkeypatch):
    monkeypatch.setattr(logs, "MAX_WAITING_BYTES", 200_000)
    reading, writing = os.pipe()
    log = logs.Log(writing)
    for number in range(5000):
        log.call(json.dumps({"number": number, "padding": "x" * 200}).encode())
    with os.fdopen(reading) as pipe, ThreadPoolExecutor() as threads:
        text = threads.submit(pipe.read)
        log.close()
        os.close(writing)
        lines = [json.loads(line) for line in text.result().splitlines()]
    kept = sum(line["event"] == "call" for line in lines)
    assert kept < 2000 and kept + sum(line.get("count", 0) for line in lines) == 5000
