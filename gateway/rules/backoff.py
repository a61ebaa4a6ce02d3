"""How long to wait before another attempt. Times are seconds."""

import re
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

_NUMBER = re.compile(r"\d{1,12}(\.\d+)?", re.ASCII)
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d+)?)(ms|s|m|h|d)", re.ASCII)
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def backoff(waits_so_far: int, base: float, cap: float, chance: float) -> float:
    """Exponential with full jitter. `chance` is uniform in [0, 1)."""
    return chance * min(cap, base * 2.0 ** min(waits_so_far, 60))


def retry_hint(headers: Mapping[str, str], wall_time: float) -> float | None:
    """The wait that a provider asks for in its headers. Junk counts as absent."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"):
        if _NUMBER.fullmatch(value := headers.get(name, "").strip()):
            return float(value) / 1000
    value = headers.get("retry-after", "").strip()
    if (seconds := parse_duration(value)) is not None:
        return seconds
    try:
        when = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max(0, when.replace(tzinfo=when.tzinfo or UTC).timestamp() - wall_time)


def parse_duration(text: str) -> float | None:
    """Reads `2.75`, `2.75s`, `9ms` and `6m0s`."""
    if _NUMBER.fullmatch(text):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        return None
    return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _DURATION_PART.findall(text))
