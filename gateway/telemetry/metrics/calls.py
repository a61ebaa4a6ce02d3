"""What one call adds to the metrics. Keys are written out, with \\0 between label values, because that is fastest."""

from typing import get_args

from gateway.model.errors import Code
from gateway.model.record import AttemptRecord, Record
from gateway.telemetry.metrics import catalogue as metric
from gateway.telemetry.metrics.labels import OTHER, LabelLimiter
from gateway.telemetry.metrics.series import MetricValues
from gateway.wire.registry import ENDPOINTS

_OWN_CODES = frozenset(get_args(Code))


def count_call(tally: MetricValues, labels: LabelLimiter, record: Record) -> None:
    model = labels.model(record)
    version = f"{model}\0{labels.version(record.prompt, record.prompt_version, may_add=bool(record.model_entry))}"
    account = f"{record.tenant}\0{version}"
    tally.figures[metric.REQUESTS][f"{account}\0{record.outcome}"] += 1
    _count_times(tally, record, model, version)
    for attempt in record.attempts:
        _count_attempt(tally, labels, attempt)
        _count_usage(tally, attempt, account, record.currency)
    if record.error_code:
        code = record.error_code if record.error_code in _OWN_CODES else labels.error_codes.label(record.error_code)
        tally.add(metric.ERRORS, f"{model}\0{code}\0{_fault(record)}")
    if limit := record.waited_for:
        owner = record.tenant if limit.scope in ("tenant", "user") else limit.provider
        if limit.provider and limit.provider not in labels.policy.providers:
            owner = OTHER
        result = "refused" if record.outcome == "refused" else "passed"
        tally.add(metric.LIMITED, f"{limit.scope}\0{owner}\0{limit.kind}\0{result}")
    if record.fallback and record.attempts and not record.error_code:
        tally.add(metric.FALLBACKS, f"{model}\0{record.attempts[-1].provider}")
    if record.finish_reason:
        tally.add(metric.FINISHES, f"{version}\0{labels.finish_reasons.label(record.finish_reason)}")
    if record.stop_fired:
        tally.add(metric.STOPS, version)
    if record.cache:
        tally.add(metric.CACHE, f"{version}\0{record.cache}")
    if record.saved > 0:
        tally.add(metric.SAVED, f"{account}\0{record.currency}", record.saved)


def _count_times(tally: MetricValues, record: Record, model: str, version: str) -> None:
    if record.cache == "hit":
        key = f"{version}\0cache"
    elif record.attempts and ENDPOINTS[record.api].billed:
        key = f"{version}\0provider"
    else:
        key = f"{version}\0gateway"
    tally.observe(metric.DURATION, key, record.duration_ms / 1000)
    if record.stream:
        # Leaving out the streams that never began would make a version look better the more often it timed out.
        waited = record.duration_ms if record.first_token_ms is None else record.first_token_ms
        tally.observe(metric.FIRST_TOKEN, key, waited / 1000)
    if record.longest_gap_ms is not None and record.attempts:
        tally.observe(metric.GAP, f"{record.attempts[-1].provider}\0{model}", record.longest_gap_ms / 1000)
    if record.overhead_ms is not None:
        tally.observe(metric.OVERHEAD, "", record.overhead_ms / 1000)
    if record.attempts or record.waited_for:
        tally.observe(metric.QUEUE_WAIT, model, record.queued_ms / 1000)


def _count_attempt(tally: MetricValues, labels: LabelLimiter, attempt: AttemptRecord) -> None:
    code, status = attempt.error_code, attempt.status
    target = f"{attempt.provider}\0{labels.upstream_model(attempt.model, answered=code is None)}"
    result = "ok" if code is None else "cancelled" if code == "cancelled" else "failed"
    tally.add(metric.ATTEMPTS, f"{target}\0{status if status and status < 600 else 'none'}\0{result}")
    if attempt.reported_model:
        tally.add(metric.REPORTED, f"{target}\0{labels.reported_models.label(attempt.reported_model)}")


def _count_usage(tally: MetricValues, attempt: AttemptRecord, account: str, currency: str) -> None:
    usage = attempt.usage
    tokens = tally.figures[metric.TOKENS]
    if usage.input_tokens > 0:
        tokens[f"{account}\0input"] += usage.input_tokens
    if usage.output_tokens > 0:
        tokens[f"{account}\0output"] += usage.output_tokens
    if usage.cache_read_tokens > 0:
        tokens[f"{account}\0cache_read"] += usage.cache_read_tokens
    if usage.cache_write_tokens > 0:
        tokens[f"{account}\0cache_write"] += usage.cache_write_tokens
    if usage.reasoning_tokens > 0:
        tokens[f"{account}\0reasoning"] += usage.reasoning_tokens
    tally.figures[metric.COST][f"{account}\0{currency}"] += attempt.cost
    if attempt.usage_source == "estimated":
        tally.add(metric.ESTIMATED, f"{account}\0{currency}", attempt.cost)


def _fault(record: Record) -> str:
    """`service` is what an operator should be woken for. A stream that broke has the status 200."""
    status = record.status or 500
    if record.outcome == "refused":
        return "service" if status >= 500 and record.error_code != "draining" else "caller"
    return "caller" if 400 <= status < 500 and status not in (408, 429) else "service"
