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

    def error_body(self, refusal: SimulatedError, request_id: str) -> dict[str, Any]: ...

    def limit_headers(self, reading: QuotaStatus, wall: float) -> Headers: ...

    def retry_headers(self, seconds: float) -> Headers: ...


class OpenAIVendor:
    request_id_header = "x-request-id"
    reserves_output_cap = True

    def error_body(self, refusal: SimulatedError, request_id: str) -> dict[str, Any]:
        return openai_error(refusal)

    def limit_headers(self, reading: QuotaStatus, wall: float) -> Headers:
        return [
            (f"x-ratelimit-limit-{reading.name}", str(reading.per_minute)),
            (f"x-ratelimit-remaining-{reading.name}", str(reading.remaining)),
            (f"x-ratelimit-reset-{reading.name}", _duration(reading.full_in)),
        ]

    def retry_headers(self, seconds: float) -> Headers:
        return [("retry-after", str(math.ceil(seconds))), ("retry-after-ms", str(math.ceil(seconds * 1000)))]


class AnthropicVendor:
    request_id_header = "request-id"
    reserves_output_cap = False

    def error_body(self, refusal: SimulatedError, request_id: str) -> dict[str, Any]:
        return anthropic_error(refusal, request_id)

    def limit_headers(self, reading: QuotaStatus, wall: float) -> Headers:
        remaining = reading.remaining
        if reading.name == "tokens":
            remaining = min(round(remaining, -3), reading.per_minute)
        reset = datetime.fromtimestamp(math.ceil(wall + reading.full_in), UTC)
        return [
            (f"anthropic-ratelimit-{reading.name}-limit", str(reading.per_minute)),
            (f"anthropic-ratelimit-{reading.name}-remaining", str(remaining)),
            (f"anthropic-ratelimit-{reading.name}-reset", f"{reset:%Y-%m-%dT%H:%M:%SZ}"),
        ]

    def retry_headers(self, seconds: float) -> Headers:
        return [("retry-after", str(math.ceil(seconds)))]


OPENAI: Vendor = OpenAIVendor()
ANTHROPIC: Vendor = AnthropicVendor()


def _duration(seconds: float) -> str:
    """As Go prints one: 0s, 9ms, 8.64s, 6m0s."""
    milliseconds = round(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, milliseconds = divmod(milliseconds, 60_000)
    return f"{f'{minutes}m' if minutes else ''}{milliseconds / 1000:g}s"
