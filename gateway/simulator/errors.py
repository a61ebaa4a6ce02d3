"""The simulator's error responses, as OpenAI and Anthropic each word them."""

from typing import Any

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


class SimulatedError(Exception):
    """An error that the simulator answers with."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        retry_after: float | None = None,
        exhausted: str | None = None,
    ) -> None:
        # The label goes last because clients tell some errors apart by how the message starts.
        self.message = f"{message} (simulated provider)"
        super().__init__(self.message)
        self.status = status
        self.param = param
        self.retry_after = retry_after
        self.exhausted = exhausted  # "requests" or "tokens", when a limit is the cause


def invalid(param: str, problem: str) -> SimulatedError:
    return SimulatedError(400, f"'{param}' {problem}.", param=param)


def openai_error(failure: SimulatedError) -> dict[str, Any]:
    general = "server_error" if failure.status >= 500 else "invalid_request_error"
    kind, code = _OPENAI_KINDS.get(failure.status, (general, None))
    error = {"message": failure.message, "type": failure.exhausted or kind, "param": failure.param, "code": code}
    return {"error": error}


def anthropic_error(failure: SimulatedError, request_id: str) -> dict[str, Any]:
    general = "api_error" if failure.status >= 500 else "invalid_request_error"
    error = {"type": _ANTHROPIC_TYPES.get(failure.status, general), "message": failure.message}
    return {"type": "error", "error": error, "request_id": request_id}
