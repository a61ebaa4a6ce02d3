"""A line of the JSON log as a person would want it."""

from datetime import datetime
from typing import Any

import orjson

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
