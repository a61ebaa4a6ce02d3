"""Which limit a call met, in labels. The record gives its name or a sentence, which can quote a caller."""

import re

from gateway.config.policy import Policy
from gateway.model.record import Record
from gateway.telemetry.labels import OTHER
from gateway.telemetry.tally import key_of

_KINDS = "rpm|tpm|input_tpm|output_tpm|concurrency|concurrent calls|circuit|pause"
_OWNER = "(?P<scope>provider|tenant|each user|unnamed users|model) (?P<name>.*)"
_FORMS = tuple(
    re.compile(form, re.DOTALL)
    for form in (
        f"{_OWNER} (?P<kind>{_KINDS})",
        rf"the \d+ (?P<kind>{_KINDS}) of {_OWNER}",
        f"the open (?P<kind>circuit) of {_OWNER}",
        f"the (?P<kind>pause) that {_OWNER} asked for",
    )
)
_SCOPES = {"provider": "provider", "model": "target", "tenant": "tenant", "each user": "user", "unnamed users": "user"}
_OF_THE_GATEWAY = {"queue": "queue", "calls_in_flight": "calls_in_flight", "state": "redis"}


def limit_met(record: Record, policy: Policy) -> str:
    """Three values: the scope, its provider or tenant, and the kind of limit."""
    words = record.waited_for or ""
    if found := next(filter(None, (form.fullmatch(words) for form in _FORMS)), None):
        scope, kind = _SCOPES[found["scope"]], found["kind"].replace("concurrent calls", "concurrency")
        if scope in ("tenant", "user"):
            return key_of(scope, record.tenant, kind)
        provider = found["name"].rpartition(" at provider ")[2]
        return key_of(scope, provider if provider in policy.providers else OTHER, kind)
    if record.error_code == "budget_exceeded" or "budget" in words:
        return key_of("tenant", record.tenant, "budget")
    return key_of("gateway", "", next((kind for word, kind in _OF_THE_GATEWAY.items() if word in words), OTHER))
