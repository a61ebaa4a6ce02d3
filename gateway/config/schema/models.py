"""The keys of the `models` section."""

from typing import Literal

from pydantic import Field

from gateway.config.policy import Caching, Circuit, Retry, Timeouts
from gateway.config.schema import values as v
from gateway.config.schema.prices import Price
from gateway.config.schema.section import LimitsSection, Section
from gateway.providers.adapter import AbandonedCalls


class TargetSection(Section):
    provider: v.Label = Field(description="A name from `providers`.")
    model: v.HeaderText | None = Field(None, description="The name sent to the provider. Default: the caller's.")
    price: Price | None = Field(None, description="In the policy's currency, or `free`. Default: the catalogue's.")
    limits: LimitsSection | None = Field(None, description="On top of the provider's.")
    weight: v.PositiveCount | None = Field(None, description="Neighbouring targets with a weight share the traffic.")
    context_window: v.PositiveCount | None = Field(None, description="In tokens. Default: the catalogue's.")
    max_stops: v.Count | None = Field(None, description="How many stop sequences the provider accepts.")
    max_output_tokens: v.PositiveCount | None = Field(
        None, description="The model's longest answer, which no cap exceeds. Default: known from its name."
    )
    max_tokens_per_second: v.PositiveCount | None = Field(
        None, description="Bounds what a call that ends early can have cost. Default: 500, or more on a fast host."
    )
    finishes_abandoned_calls: v.Choice[AbandonedCalls] | None = Field(
        None, description="Which calls the provider finishes and bills after a hang-up. Default: known from its host."
    )


class RetrySection(Section):
    attempts: v.PositiveCount = Field(Retry().attempts, description="For all targets together. Default: 3.")
    base: v.Duration = Field(Retry().base, description="The first backoff. Default: 500ms.")
    cap: v.Duration = Field(Retry().cap, description="The longest backoff. Default: 20s.")


class TimeoutsSection(Section):
    connect: v.PositiveDuration = Field(Timeouts().connect, description="Default: 5s.")
    first_token: v.PositiveDuration = Field(Timeouts().first_token, description="Streams only. Default: 300s.")
    idle: v.PositiveDuration = Field(Timeouts().idle, description="Between a stream's chunks. Default: 120s.")
    total: v.PositiveDuration | None = Field(None, description="The whole call. Default: 590s, or 1h for a stream.")
    attempt: v.PositiveDuration | None = Field(
        None, description="One unstreamed attempt. Default: all of `total` with one target, half of it with more."
    )


class CircuitSection(Section):
    failures: v.PositiveCount | None = Field(
        None, description="Failures in a row that open it. Default: it opens when half of the recent calls fail."
    )
    probe_every: v.PositiveDuration = Field(Circuit().probe_every, description="While it is open. Default: 10s.")


class CacheSection(Section):
    ttl: v.PositiveDuration = Field(Caching().ttl, description="How long an answer is kept. Default: 1h.")
    normalise: v.Choice[Literal["exact", "whitespace", "question"]] = Field(
        Caching().normalise, description="Which spellings count as the same. Default: whitespace."
    )
    shared: v.Flag = Field(False, description="true lets a tenant's end users have each other's answers.")
    any_temperature: v.Flag = Field(False, description="true also caches calls whose temperature is not 0.")


class ModelSection(Section):
    targets: v.OneOrMore[TargetSection] = Field(description="Tried in order.")
    max_output_tokens: v.PositiveCount | None = Field(
        None, description="Caps the caller's value, and is sent when the caller gives none."
    )
    default_output_tokens: v.PositiveCount | None = Field(
        None, description="Sent where a cap is needed and there is no other. Default: the model's whole answer."
    )
    max_wait: v.Duration | None = Field(None, description="The longest wait for capacity. Default: 10s.")
    batch_max_wait: v.Duration | None = Field(None, description="The same for batch priority. Default: 5m.")
    retry: RetrySection | None = None
    timeouts: TimeoutsSection | None = None
    circuit: CircuitSection | None = Field(None, description="When a failing target is left alone.")
    stop: v.OneOrMore[v.Verbatim] = Field([], description="Stop sequences that the gateway enforces on every answer.")
    cache: CacheSection | None = Field(None, description="Answers repeated calls for free. Default: off.")
    prompt: v.Label | None = Field(None, description="A name from `prompts`, applied when the caller names none.")
