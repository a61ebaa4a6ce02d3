"""The one account of a call, from which the ledger and the log are fed. It holds no prompt or answer text."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

from gateway.model.money import Money, format_money
from gateway.model.usage import Usage, sum_of

Outcome: TypeAlias = Literal["ok", "refused", "error", "timeout", "cancelled", "lost"]
UsageSource: TypeAlias = Literal["reported", "estimated", "none"]


@dataclass(slots=True)
class Charge:
    """One line of an attempt's bill."""

    item: str  # a field of Rates
    quantity: int
    rate: Money
    model: str | None = None  # set for a side call to another model

    def to_json(self) -> dict[str, Any]:
        line = {"item": self.item, "quantity": self.quantity, "rate": format_money(self.rate)}
        return {**line, "model": self.model} if self.model else line


@dataclass(slots=True)
class AttemptRecord:
    provider: str
    model: str
    reported_model: str | None = None
    provider_request_id: str | None = None
    response_id: str | None = None  # of a response that the provider keeps, which later calls may name
    status: int | None = None
    error_code: str | None = None
    started_ms: float = 0  # since the call began
    duration_ms: float = 0
    usage: Usage = field(default_factory=Usage)
    usage_source: UsageSource = "none"
    cost: Money = 0
    cost_upper_bound: Money = 0
    charges: list[Charge] = field(default_factory=list)
    unpriced: list[str] = field(default_factory=list)  # what was used but has no price of its own

    def to_json(self) -> dict[str, Any]:
        usage = self.usage
        return {
            "provider": self.provider,
            "model": self.model,
            "reported_model": self.reported_model,
            "provider_request_id": self.provider_request_id,
            "response_id": self.response_id,
            "status": self.status,
            "error_code": self.error_code,
            "started_ms": self.started_ms,
            "duration_ms": self.duration_ms,
            "input_tokens": usage.input_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "service_tier": usage.service_tier,
            "usage_source": self.usage_source,
            "cost": format_money(self.cost),
            "charges": list(map(Charge.to_json, self.charges)),
            "unpriced": self.unpriced,
        }


@dataclass(slots=True)
class Record:
    request_id: str
    started_at: float  # seconds since the epoch
    tenant: str
    api: str
    outcome: Outcome
    currency: str
    key_name: str | None = None
    cost_center: str | None = None
    user: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    prompt: str | None = None
    prompt_version: str | None = None
    assigned: bool = False  # the rollout chose the version, not the caller
    rollout_bucket: int | None = None  # by which it did
    cache: str | None = None
    stream: bool = False
    status: int | None = None  # as sent to the caller
    error_code: str | None = None
    finish_reason: str | None = None
    saved: Money = 0
    duration_ms: float = 0
    first_token_ms: float | None = None
    queued_ms: float = 0
    waited_for: str | None = None  # the limit that it queued under, or that refused it
    longest_gap_ms: float | None = None  # between a provider's chunks, after the first content
    overhead_ms: float | None = None  # the gateway's own work between the body and admission
    fallback: bool = False  # a target other than its first choice answered
    stop_fired: bool = False  # the gateway cut the answer at a stop sequence
    replica: str | None = None
    policy_hash: str | None = None
    model_entry: str | None = None  # the policy's name or pattern that `model` matched
    attempts: list[AttemptRecord] = field(default_factory=list)

    @property
    def cost(self) -> Money:
        return _total(self.attempts).cost

    @property
    def usage_source(self) -> UsageSource:
        return _total(self.attempts).usage_source

    def to_json(self, *further: AttemptRecord) -> dict[str, Any]:
        """The public form, as it would be with any `further` attempts. Money is a decimal string."""
        attempts = [*self.attempts, *further]
        total = _total(attempts)
        usage = total.usage
        return {
            "request_id": self.request_id,
            "started_at": datetime.fromtimestamp(self.started_at, UTC).isoformat(timespec="milliseconds"),
            "tenant": self.tenant,
            "key_name": self.key_name,
            "cost_center": self.cost_center,
            "user": self.user,
            "tags": self.tags,
            "api": self.api,
            "model": self.model,
            "stream": self.stream,
            "prompt": self.prompt,
            "prompt_version": self.prompt_version,
            "assigned": self.assigned,
            "rollout_bucket": self.rollout_bucket,
            "cache": self.cache,
            "outcome": self.outcome,
            "status": self.status,
            "error_code": self.error_code,
            "finish_reason": self.finish_reason,
            "input_tokens": usage.input_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "usage_source": total.usage_source,
            "cost": format_money(total.cost),
            "cost_upper_bound": format_money(total.cost_upper_bound),
            "saved": format_money(self.saved),
            "currency": self.currency,
            "duration_ms": self.duration_ms,
            "first_token_ms": self.first_token_ms,
            "queued_ms": self.queued_ms,
            "waited_for": self.waited_for,
            "longest_gap_ms": self.longest_gap_ms,
            "overhead_ms": self.overhead_ms,
            "fallback": self.fallback,
            "stop_fired": self.stop_fired,
            "replica": self.replica,
            "policy_hash": self.policy_hash,
            "attempts": list(map(AttemptRecord.to_json, attempts)),
        }


def _total(attempts: list[AttemptRecord]) -> AttemptRecord:
    if len(attempts) == 1:
        return attempts[0]
    sources = [attempt.usage_source for attempt in attempts]
    return AttemptRecord(
        provider="",
        model="",
        usage=sum_of([attempt.usage for attempt in attempts]),
        usage_source="estimated" if "estimated" in sources else "reported" if "reported" in sources else "none",
        cost=sum(attempt.cost for attempt in attempts),
        cost_upper_bound=sum(attempt.cost_upper_bound for attempt in attempts),
    )
