"""Errors outside the pipeline, in the format that the caller's SDK reads."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gateway.ledger.errors import LedgerError, Unavailable
from gateway.model.errors import CallError, gateway_error, invalid
from gateway.pipeline.reply import error_headers
from gateway.wire.documents import dump
from gateway.wire.errors import anthropic_error, openai_error

log = logging.getLogger("gateway.server")


def is_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers or "/v1/messages" in request.scope["path"]


def error_response(request: Request, error: CallError) -> Response:
    body = anthropic_error(error) if is_anthropic(request) else openai_error(error)
    return Response(dump(body), error.status, error_headers(error), "application/json")


async def on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        allowed = (error.headers or {}).get("Allow", "")
        response = error_response(request, CallError(405, f"This route takes {allowed}.", "invalid_request"))
        response.headers["allow"] = allowed
        return response
    if isinstance(error, HTTPException):
        return error_response(request, gateway_error("not_found", _directions(request.scope["path"])))
    if isinstance(error, Unavailable):
        error = gateway_error("ledger_unavailable", str(error))
    elif isinstance(error, LedgerError):
        error = invalid(str(error))
    elif not isinstance(error, CallError):
        error = gateway_error("internal_error", "The gateway failed. Its log says where.")
    elif error.code == "invalid_key":
        client = request.client.host if request.client else None
        log.info("key refused", extra={"fields": {"client": client, "reason": error.message}})
    return error_response(request, error)


def _directions(path: str) -> str:
    if path.startswith("/v1/v1/"):
        return "The path has /v1 twice. Anthropic's SDKs add it themselves: remove /v1 from the base URL."
    if path.startswith(("/chat/", "/responses", "/embeddings", "/models")):
        return "The path lacks /v1. For OpenAI's SDKs, end the base URL with /v1."
    return (
        "The gateway does not serve this route, since it relays only what it can meter. Use /v1/chat/completions, "
        "/v1/responses, /v1/embeddings or /v1/messages."
    )
