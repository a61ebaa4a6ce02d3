"""What a provider's failure means: for the caller, for another attempt, and for the target's health."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import httpx

from gateway.config.policy import Provider
from gateway.model.errors import CallError, gateway_error
from gateway.rules.health import HealthSignal
from gateway.rules.retries import parse_duration
from gateway.upstream.headers import without_secrets
from gateway.upstream.transport import LocalConnectError
from gateway.wire.errors import ProviderErrorBody, is_overflow, read_error
from gateway.wire.json import Document, as_object, as_objects, as_text, dump, parse


class Recovery(Enum):
    NONE = auto()  # the caller's own mistake
    RETRY = auto()  # any target, this one included
    ELSEWHERE = auto()  # another target only
    LARGER_WINDOW = auto()
    WITHOUT_STOPS = auto()
    SMALLER_CAP = auto()  # the provider rejected an output cap that the gateway chose


@dataclass(eq=False)
class AttemptFailure(Exception):
    error: CallError  # what the caller is told, if this is the last attempt
    code: str  # for the attempt's record
    recovery: Recovery
    health: HealthSignal = "failed"
    may_be_billed: bool = False


_OUT_OF_FUNDS = frozenset(
    {"insufficient_quota", "credit_balance_exhausted", "billing_error", "billing_hard_limit_reached"}
    | {"organization_usage_limit_exceeded", "organization_spend_limit_exceeded", "project_spend_limit_exceeded"}
    | {"enforced_spend_limit_reached", "ServiceQuotaExceededException"}
)
_NO_SUCH_MODEL = frozenset(
    {"model_not_found", "DeploymentNotFound", "model_decommissioned", "ResourceNotFoundException"}
)
# Google refuses a key with 400, and so does AWS at times.
_BAD_CREDENTIAL = frozenset(
    {"API_KEY_INVALID", "API_KEY_EXPIRED", "ExpiredTokenException", "UnrecognizedClientException"}
    | {"InvalidSignatureException", "IncompleteSignatureException"}
)
# As in `ThrottlingException:http://internal.amazon.com/...`.
_AWS_ERROR = re.compile(r"(?<![A-Za-z])[A-Za-z]{1,64}Exception")
# Where a provider has no code for a case. Anchored, because messages also quote callers' text.
_OUT_OF_FUNDS_TEXT = re.compile(r"You have reached your specified|Your credit balance is too low")
_BAD_KEY_TEXT = re.compile(r"API key (?:not valid|expired)")
_NO_SUCH_MODEL_TEXT = re.compile(r"model:|models/\S+ is not found|Publisher [Mm]odel ")
_ABOUT_STOPS = re.compile(r"\bstop(?:_?sequences)?\b", re.IGNORECASE)
# The status that an error inside a 200 would have had.
_STATUS_OF = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "content_filter": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
}


def from_status(
    provider: Provider,
    status: int,
    headers: Mapping[str, str],
    raw: bytes,
    hint: float | None,
    *,
    sent_stops: bool,
    secrets: tuple[str, ...],
) -> AttemptFailure:
    if not 400 <= status <= 599:
        failure = unusable(provider, f"answered with status {status}, and redirects are not followed", billed=False)
        failure.recovery = Recovery.ELSEWHERE
        return failure
    raw = without_secrets(provider, raw, secrets)
    try:
        body = parse(raw)
    except ValueError:
        body = "" if raw.lstrip().startswith(b"<") else raw.decode(errors="replace").strip()
    if name := _AWS_ERROR.search(headers.get("x-amzn-errortype", "")):
        body = {"message": read_error(body).message, "type": name[0]}
    return _classify(provider, status, body, hint, sent_stops)


def from_body(provider: Provider, body: Any, *, sent_stops: bool, secrets: tuple[str, ...]) -> AttemptFailure:
    """An error inside a 200."""
    body = parse(without_secrets(provider, dump(body), secrets))
    report = read_error(body)
    status = report.status or _STATUS_OF.get(report.code or "") or _STATUS_OF.get(report.type or "") or 502
    failure = _classify(provider, status, body, None, sent_stops)
    error = failure.error
    if error.code is None and failure.recovery in (Recovery.RETRY, Recovery.ELSEWHERE):
        error.status, error.code, error.provider_body = 502, "provider_error", None
        error.message = f"Provider {provider.name} reported an error: {report.message or 'no reason given'}"
    return failure


def from_network(provider: Provider, error: httpx.TransportError, *, billed: bool) -> AttemptFailure:
    if isinstance(error, LocalConnectError):
        message = f"This worker could not connect to provider {provider.name}, because {error}. Try again."
        return AttemptFailure(
            gateway_error("rate_limited", message, retry_after=1), "worker_full", Recovery.RETRY, "neutral"
        )
    if isinstance(error, httpx.ConnectTimeout):
        message = f"Connecting to provider {provider.name} timed out. Try again, or check its base_url."
        return AttemptFailure(
            gateway_error("provider_timeout", message), "connect_timeout", Recovery.RETRY, "unreachable"
        )
    if isinstance(error, httpx.ConnectError):
        message = f"Provider {provider.name} cannot be reached: {error}. Try again, or check its base_url."
        return AttemptFailure(gateway_error("provider_error", message), "connect_failed", Recovery.RETRY, "unreachable")
    failure = unusable(provider, "broke off the connection before the answer was complete", billed=billed)
    failure.code = "connection_broken"
    return failure


def no_credential(provider: Provider, why: str) -> AttemptFailure:
    message = f"The gateway could not get a credential for provider {provider.name} ({why}). Tell its operator."
    return AttemptFailure(gateway_error("provider_auth", message), "no_credential", Recovery.ELSEWHERE, "neutral")


def unusable(provider: Provider, what_it_did: str, *, billed: bool) -> AttemptFailure:
    error = gateway_error("provider_error", f"Provider {provider.name} {what_it_did}. Try again.")
    return AttemptFailure(error, "unusable_reply", Recovery.RETRY, may_be_billed=billed)


def timed_out(provider: Provider, timeout: str, seconds: float) -> AttemptFailure:
    if timeout == "probe":
        message = f"Provider {provider.name} has stopped answering. Try again shortly."
    else:
        message = (
            f"Provider {provider.name} took longer than the model's `{timeout}` timeout of {seconds:g} s. "
            "Try again, ask for less, or have that timeout raised."
        )
    # The total also covers queueing and earlier attempts, so it says little about this target.
    health: HealthSignal = "neutral" if timeout == "total" else "timeout"
    return AttemptFailure(
        gateway_error("provider_timeout", message), f"{timeout}_timeout", Recovery.ELSEWHERE, health, True
    )


def _classify(provider: Provider, status: int, body: Any, hint: float | None, sent_stops: bool) -> AttemptFailure:
    report = read_error(body)
    code = report.code or report.type or f"http_{status}"
    error = CallError(
        status,
        report.message or f"Provider {provider.name} answered with status {status} and gave no reason.",
        retry_after=_delay_in(report) if hint is None else hint,
        param=report.param,
        provider_type=report.type,
        provider_code=report.code,
        provider_body=as_object(body) or None,
    )
    labels = {report.code, report.type, as_text(as_object(report.fields.get("details")).get("error_code"))}
    labels |= {as_text(detail.get("reason")) for detail in _details(report, "ErrorInfo")}
    if is_overflow(report.message, *labels):
        error.status = status if status < 500 else 400  # llama.cpp may say 500, which clients would repeat
        return AttemptFailure(error, code, Recovery.LARGER_WINDOW, "neutral")
    if labels & _OUT_OF_FUNDS or _OUT_OF_FUNDS_TEXT.match(report.message):
        return AttemptFailure(error, code, Recovery.ELSEWHERE, "exhausted")
    if status == 402 and hint is None:  # OpenRouter also says this of one call that its credit cannot cover.
        return AttemptFailure(error, code, Recovery.ELSEWHERE)
    if _is_daily_quota(report):
        error.retry_after = None  # the delay that Google states is not when the day ends
        return AttemptFailure(error, "daily_quota", Recovery.ELSEWHERE, "exhausted")
    bad_key = bool(labels & _BAD_CREDENTIAL or _BAD_KEY_TEXT.match(report.message))
    if status in (401, 403, 407) or bad_key:
        # The provider's own words stay out: they quote parts of the key. A caller can bring about a 403.
        message = f"Provider {provider.name} refused the gateway's credential ({status}). Tell the gateway's operator."
        health: HealthSignal = "failed" if status == 403 and not bad_key else "unreachable"
        return AttemptFailure(gateway_error("provider_auth", message), code, Recovery.ELSEWHERE, health)
    if labels & _NO_SUCH_MODEL or (status == 404 and _NO_SUCH_MODEL_TEXT.match(report.message)):
        return AttemptFailure(error, code, Recovery.ELSEWHERE)
    if status in (413, 429) and report.message.startswith("Request too large"):
        return AttemptFailure(error, code, Recovery.ELSEWHERE, "neutral")
    if status in (402, 429, 498):
        return AttemptFailure(error, code, Recovery.RETRY, "throttled")
    if status == 408 or status >= 500 or "ModelStreamErrorException" in labels:
        return AttemptFailure(error, code, Recovery.RETRY)
    # The model failed on this input, or Google does not serve the account's country or plan.
    if labels & {"ModelErrorException", "FAILED_PRECONDITION"}:
        return AttemptFailure(error, code, Recovery.ELSEWHERE)
    if sent_stops and status in (400, 422) and _ABOUT_STOPS.search(f"{report.param} {report.message}"):
        return AttemptFailure(error, code, Recovery.WITHOUT_STOPS, "neutral")
    return AttemptFailure(error, code, Recovery.NONE, "neutral")


def _delay_in(report: ProviderErrorBody) -> float | None:
    return next((parse_duration(as_text(detail.get("retryDelay"))) for detail in _details(report, "RetryInfo")), None)


def _is_daily_quota(report: ProviderErrorBody) -> bool:
    violations = (it for detail in _details(report, "QuotaFailure") for it in as_objects(detail.get("violations")))
    return any("PerDay" in as_text(violation.get("quotaId")) for violation in violations)


def _details(report: ProviderErrorBody, kind: str) -> list[Document]:
    details = as_objects(report.fields.get("details"))
    return [detail for detail in details if as_text(detail.get("@type")).endswith(f"google.rpc.{kind}")]
