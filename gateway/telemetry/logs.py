"""One JSON object per line on standard output, written by a thread so that a slow reader never stalls a call.

On a terminal the same lines are written for people to read.

A line of the JSON log as a person would want it.
"""

import contextlib
import logging
import os
import select
import stat
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from numbers import Number
from typing import Any

import orjson

from gateway.telemetry.hooks import CompletedCall

MAX_WAITING_BYTES = 16 * 2**20
CLOSE_TIMEOUT = 2.0
_GATHER = 0.05
# Up to this size a write to a pipe is atomic, so workers that share one do not garble each other's lines.
_ATOMIC_WRITE = getattr(select, "PIPE_BUF", 512)
# A write to a file always is. Fewer of them take the interpreter's lock from the calls less often.
_FILE_WRITE = 2**18

# A list, so that it can be emptied for the tasks that a call starts and that outlive it, such as Redis's reader.
_request: ContextVar[list[str] | None] = ContextVar("request", default=None)


def bind_request_id(request_id: str) -> None:
    """Until the call's own line is written, lines from this task, and the tasks and threads it starts, carry the id."""
    _request.set([request_id])


class JsonLog(logging.Handler):
    """Lines that do not fit the queue are dropped and counted. The ledger does not depend on them."""

    def __init__(self, descriptor: int | None = None) -> None:
        super().__init__()
        self._descriptor = sys.stdout.fileno() if descriptor is None else descriptor
        self._on_terminal = os.isatty(self._descriptor)
        self._largest_write = _FILE_WRITE if stat.S_ISREG(os.fstat(self._descriptor).st_mode) else _ATOMIC_WRITE
        self._colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._lines: deque[bytes] = deque()
        self._queued = self._written = self._dropped = 0
        self._wake = threading.Event()
        self._closing = False
        self._writer = threading.Thread(target=self._write_until_closed, name="log", daemon=True)
        self._writer.start()

    def install(self) -> None:
        """Takes every library's log too."""
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.getLogger("gateway").setLevel(logging.INFO)
        logging.captureWarnings(True)

    def on_call_completed(self, call: CompletedCall) -> None:
        """Log the call's record as a `call` line. It is JSON already, so its fields are spliced in."""
        self._put(_line("info", "call", {}).removesuffix(b"}\n") + b"," + call.record_json[1:] + b"\n")
        if request := _request.get():
            request.clear()

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        for request_id in tuple(_request.get() or ()):
            fields = {"request_id": request_id, **fields}
        if record.exc_info and record.exc_info[1]:
            fields = {**fields, **_describe(record.exc_info[1])}
        if record.name.startswith("gateway"):
            event = record.getMessage()
        else:
            event, fields = _of_a_library(record), {"logger": record.name, **fields}
        self._put(_line(record.levelname.lower(), event, fields))

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._writer.join(CLOSE_TIMEOUT)
        super().close()

    def _put(self, line: bytes) -> None:
        assert self.lock
        with self.lock:
            if self._queued - self._written > MAX_WAITING_BYTES:
                self._dropped += 1
                return
            self._queued += len(line)
            self._lines.append(line)
        if not self._wake.is_set():
            self._wake.set()

    def _write_until_closed(self) -> None:
        while not self._closing or self._lines:
            self._wake.wait(1)
            if not self._closing:
                time.sleep(_GATHER)
            self._wake.clear()
            while self._lines:
                batch = bytearray(self._lines.popleft())
                while self._lines and len(batch) + len(self._lines[0]) <= self._largest_write:
                    batch += self._lines.popleft()
                self._written += len(batch)
                self._write(batch)
            if dropped := self._dropped:
                self._dropped -= dropped
                self._write(bytearray(_line("warning", "log lines dropped", {"count": dropped})))

    def _write(self, batch: bytearray) -> None:
        if self._on_terminal:
            batch = bytearray().join(readable(line, colour=self._colour) for line in bytes(batch).splitlines())
        while batch:
            try:
                del batch[: os.write(self._descriptor, batch)]
            except BlockingIOError:
                time.sleep(_GATHER)
            except OSError:
                return  # Nobody is reading, and there is nowhere to say so.


def _line(level: str, event: str, fields: dict[str, Any]) -> bytes:
    entry = {"time": datetime.now(UTC), "level": level, "event": event}
    try:
        return orjson.dumps(entry | fields | entry, default=str) + b"\n"
    except orjson.JSONEncodeError:
        return orjson.dumps(entry | {"event": ascii(event), "fields": ascii(fields)}) + b"\n"


def _of_a_library(record: logging.LogRecord) -> str:
    """A message's later lines and its arguments can hold secrets, so an argument other than a number shows its type."""

    def shown(value: object) -> object:
        return value if isinstance(value, Number | None) else f"<{type(value).__name__}>"

    message, given = str(record.msg), record.args
    with contextlib.suppress(TypeError, ValueError, KeyError):  # The library's own mistake leaves the template.
        if isinstance(given, Mapping):  # which is also how logging holds one argument that is a dictionary
            message %= {name: shown(value) for name, value in given.items()} if "%(" in message else shown(given)
        elif given:
            message %= tuple(map(shown, given))
    return message.partition("\n")[0]


def _describe(error: BaseException) -> dict[str, Any]:
    """An exception's text is left out, since it may quote a prompt or a key."""
    frames = traceback.walk_tb(error.__traceback__)
    where = [f"{frame.f_globals.get('__name__')}:{line} in {frame.f_code.co_name}" for frame, line in frames]
    return {"exception": type(error).__name__, "frames": where}


_COLOURS = {"info": 32, "warning": 33, "error": 31, "critical": 31}


def readable(line: bytes, *, colour: bool) -> bytes:
    entry = orjson.loads(line)
    moment, level, event = datetime.fromisoformat(entry.pop("time")), entry.pop("level"), entry.pop("event")
    if event == "call":
        entry = _of_call(entry)
    mark = f"\x1b[{_COLOURS.get(level, 0)}m{level:7}\x1b[0m" if colour else f"{level:7}"
    fields = "".join(f" {_escaped(name)}={_shown(value)}" for name, value in entry.items() if value is not None)
    return f"{moment.astimezone():%H:%M:%S} {mark} {_escaped(event)}{fields}\n".encode()


def _of_call(record: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: record[name] for name in ("outcome", "status", "error_code", "tenant", "model", "cache")},
        "prompt": record["prompt"] and f"{record['prompt']}@{record['prompt_version']}",
        "via": ",".join(attempt["provider"] for attempt in record["attempts"]) or None,
        "ms": record["duration_ms"],
        "tokens": f"{record['input_tokens']}+{record['output_tokens']}",
        "cost": record["cost"],
        "waited_for": record["waited_for"],
        "request_id": record["request_id"],
    }


def _shown(value: object) -> str:
    is_word = isinstance(value, str) and value and " " not in value and '"' not in value
    return _escaped(str(value) if is_word else orjson.dumps(value).decode())


def _escaped(text: str) -> str:
    """A caller's text must not move the cursor or begin a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
