"""What OpenAI and Anthropic each do alike across their APIs: headers, error bodies and token charging."""

import math
from datetime import UTC, datetime
from typing import Any

from gateway.simulator.errors import SimulatedError
from gateway.simulator.quota import QuotaStatus

Headers = list[tuple[str, str]]

_OPENAI_KINDS = {
    401: ("invalid_request_error", "invalid_api_key"),
    429: ("requests", "rate_limit_exceeded"),
    503: ("server_error", "server_is_overloaded"),
}
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class OpenAIVendor:
    request_id_header = "x-request-id"
    reserves_output_cap = True

    def error_body(self, failure: SimulatedError, request_id: str) -> dict[str, Any]:
        general = "server_error" if failure.status >= 500 else "invalid_request_error"
        kind, code = _OPENAI_KINDS.get(failure.status, (general, None))
        error = {"message": str(failure), "type": failure.exhausted or kind, "param": failure.param, "code": code}
        return {"error": error}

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
        general = "api_error" if failure.status >= 500 else "invalid_request_error"
        error = {"type": _ANTHROPIC_TYPES.get(failure.status, general), "message": str(failure)}
        return {"type": "error", "error": error, "request_id": request_id}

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


Vendor = OpenAIVendor | AnthropicVendor
OPENAI = OpenAIVendor()
ANTHROPIC = AnthropicVendor()


def _duration(seconds: float) -> str:
    """Format a duration as Go does: 0s, 9ms, 8.64s, 6m0s."""
    milliseconds = round(seconds * 1000)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, milliseconds = divmod(milliseconds, 60_000)
    return f"{f'{minutes}m' if minutes else ''}{milliseconds / 1000:g}s"
