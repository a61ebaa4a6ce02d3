"""Which limit a call met, in labels. The record gives its name, such as `provider openai rpm`."""

import re

from gateway.config.policy import Policy
from gateway.model.record import Record
from gateway.telemetry.metrics.labels import OTHER
from gateway.telemetry.metrics.series import key_of

_NAME = re.compile(
    "(?P<scope>provider|tenant|each user|unnamed users|model) (?P<name>.*) "
    "(?P<kind>rpm|tpm|input_tpm|output_tpm|concurrency|circuit|pause)",
    re.DOTALL,
)
_SCOPES = {"provider": "provider", "model": "target", "tenant": "tenant", "each user": "user", "unnamed users": "user"}
_OF_THE_GATEWAY = {word: word for word in ("queue", "calls_in_flight", "bytes_in_flight")} | {"state": "redis"}


def limit_met(record: Record, policy: Policy) -> str:
    """Three values: the scope, its provider or tenant, and the kind of limit."""
    words = record.waited_for or ""
    if found := _NAME.fullmatch(words):
        scope, kind = _SCOPES[found["scope"]], found["kind"]
        if scope in ("tenant", "user"):
            return key_of(scope, record.tenant, kind)
        provider = found["name"].rpartition(" at provider ")[2]
        return key_of(scope, provider if provider in policy.providers else OTHER, kind)
    if record.error_code == "budget_exceeded" or "budget" in words:
        return key_of("tenant", record.tenant, "budget")
    return key_of("gateway", "", next((kind for word, kind in _OF_THE_GATEWAY.items() if word in words), OTHER))
