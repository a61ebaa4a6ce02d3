"""Error bodies: reading any provider's, and writing them as each family of SDKs expects."""

from dataclasses import dataclass
from typing import Any

from gateway.model.errors import CallError
from gateway.wire.documents import Document, as_name, as_object, as_objects, as_text, dump

_MAX_MESSAGE = 8192

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_OPENAI_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


@dataclass(frozen=True, slots=True)
class ErrorReport:
    message: str
    type: str | None
    code: str | None
    param: str | None
    status: int | None  # where the body has one of its own
    fields: Document


def read_error(body: Any) -> ErrorReport:
    """Accepts the nested and the flat form, a bare string, and any of them inside a list."""
    if type(body) is list:
        body = next(iter(as_objects(body)), None)
    error = as_object(body).get("error") or body
    fields = as_object(error) or as_object(body)
    message = as_text(error) or fields.get("message") or fields.get("detail") or ""
    text = message if type(message) is str else dump(message).decode()
    statuses = (_as_status(fields.get(name)) for name in ("status_code", "code", "status"))
    kind = as_name(fields.get("type"))
    return ErrorReport(
        message=text[:_MAX_MESSAGE].encode(errors="replace").decode(),  # half an emoji could not be logged
        type=kind if kind not in (None, "error") else as_name(fields.get("status")),
        code=as_name(fields.get("code")),
        param=as_name(fields.get("param")),
        status=next(filter(None, statuses), None),
        fields=fields,
    )


def _as_status(value: Any) -> int | None:
    if type(value) is str and len(value) == 3 and value.isdecimal():  # Azure's codes are strings
        value = int(value)
    return value if type(value) is int and 400 <= value <= 599 else None


def openai_error(error: CallError) -> Document:
    if _has_nested_message(error.provider_body):
        return as_object(error.provider_body)
    usual = _OPENAI_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {
        "error": {
            "message": error.message,
            "type": error.provider_type or usual,
            "param": error.param,
            "code": error.code or error.provider_code,
        }
    }


def anthropic_error(error: CallError) -> Document:
    if _has_nested_message(error.provider_body) and as_object(error.provider_body).get("type") == "error":
        return as_object(error.provider_body)
    usual = _ANTHROPIC_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    kind = error.provider_type if error.provider_type in _ANTHROPIC_TYPES.values() else usual
    return {"type": "error", "error": {"type": kind, "message": error.message}}


def _has_nested_message(body: Document | None) -> bool:
    return bool(as_text(as_object(as_object(body).get("error")).get("message")))
