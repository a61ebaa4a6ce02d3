"""What OpenAI and Anthropic each do alike across their APIs: headers, error bodies and token charging."""

import math
from datetime import UTC, datetime
from typing import Any, Protocol

from gateway.simulator.errors import SimulatedError, anthropic_error, openai_error
from gateway.simulator.quota import QuotaStatus

Headers = list[tuple[str, str]]


class Vendor(Protocol):
    request_id_header: str
    reserves_output_cap: bool

    def error_body(self, failure: SimulatedError, request_id: str) -> dict[str, Any]: ...

    def limit_headers(self, limit: QuotaStatus, wall: float) -> Headers: ...

    def retry_headers(self, seconds: float) -> Headers: ...


class OpenAIVendor:
    request_id_header = "x-request-id"
    reserves_output_cap = True

    def error_body(self, failure: SimulatedError, request_id: str) -> dict[str, Any]:
        return openai_error(failure)

    def limit_headers(self, limit: QuotaStatus, wall: float) -> Headers:
        return [
            (f"x-ratelimit-limit-{limit.name}", str(limit.per_minute)),
            (f"x-ratelimit-remaining-{limit.name}", str(limit.remaining)),
            (f"x-ratelimit-reset-{limit.name}", _duration(limit.full_in)),
        ]

    def retry_headers(self, seconds: float) -> Headers:
        return [("retry-after", str(math.ceil(seconds))), ("retry-after-ms", str(math.ceil(seconds * 1000)))]


class AnthropicVendor:
    request_id_header = "request-id"
    reserves_output_cap = False

    def error_body(self, failure: SimulatedError, request_id: str) -> dict[str, Any]:
        return anthropic_error(failure, request_id)

    def limit_headers(self, limit: QuotaStatus, wall: float) -> Headers:
        remaining = limit.remaining
        if limit.name == "tokens":
            remaining = min(round(remaining, -3), limit.per_minute)
        reset = datetime.fromtimestamp(math.ceil(wall + limit.full_in), UTC)
        return [
            (f"anthropic-ratelimit-{limit.name}-limit", str(limit.per_minute)),
            (f"anthropic-ratelimit-{limit.name}-remaining", str(remaining)),
            (f"anthropic-ratelimit-{limit.name}-reset", f"{reset:%Y-%m-%dT%H:%M:%SZ}"),
        ]

    def retry_headers(self, seconds: float) -> Headers:
        return [("retry-after", str(math.ceil(seconds)))]


OPENAI: Vendor = OpenAIVendor()
ANTHROPIC: Vendor = AnthropicVendor()


def _duration(seconds: float) -> str:
    """Format a duration as Go does: 0s, 9ms, 8.64s, 6m0s."""
    milliseconds = round(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, milliseconds = divmod(milliseconds, 60_000)
    return f"{f'{minutes}m' if minutes else ''}{milliseconds / 1000:g}s"
