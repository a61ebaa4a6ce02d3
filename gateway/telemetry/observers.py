"""Where the rest of the gateway reports what has happened."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import orjson

from gateway.config.policy import Policy
from gateway.model.record import Record
from gateway.telemetry.metrics import catalogue
from gateway.telemetry.metrics.recorder import Metrics
from gateway.telemetry.metrics.series import key_of

if TYPE_CHECKING:
    from gateway.telemetry.tracing import Tracer

log = logging.getLogger("gateway.telemetry")


@dataclass(slots=True)
class Observers:
    metrics: Metrics | None = None
    tracer: "Tracer | None" = None

    def call_ended(self, record: Record, traceparent: bytes | None) -> None:
        if self.metrics:
            self.metrics.count(record)
        if self.tracer:
            try:
                self.tracer.trace(record, traceparent)
            except Exception:
                # The call is paid for and its last bytes are still to be sent.
                log.exception("a call is missing from traces")

    def reloaded(self, policy: Policy | None) -> None:
        """None: it was refused."""
        if self.metrics:
            self.metrics.reloaded(policy)
        if self.tracer and policy:
            self.tracer.policy = policy

    def feedback_given(self, record: bytes, positive: bool) -> None:
        """`record` is the JSON of the call that was voted on."""
        if self.metrics:
            call = orjson.loads(record)
            version = self.metrics.labels.version(call.get("prompt"), call.get("prompt_version"))
            self.metrics.tally.add(catalogue.FEEDBACK, key_of(version, "up" if positive else "down"))
