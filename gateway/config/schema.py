"""Every key that a policy may hold. The descriptions are what an editor shows."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, GetPydanticSchema

from gateway.config import values as v
from gateway.config.budgets import BudgetSection
from gateway.config.policy import (
    ApiName,
    Caching,
    Circuit,
    Kind,
    QueueLimits,
    Retry,
    RetryBudget,
    Role,
    Timeouts,
    TokenCounting,
    Unbounded,
)
from gateway.config.presets import PresetName
from gateway.config.prompt_schema import PromptSection
from gateway.config.section import Section, or_short_form
from gateway.model.simulation import Simulation


class LimitsSection(Section):
    rpm: v.PositiveCount | None = Field(None, description="Requests per minute.")
    tpm: v.PositiveCount | None = Field(None, description="Tokens per minute, input and output together.")
    input_tpm: v.PositiveCount | None = Field(None, description="Input tokens per minute.")
    output_tpm: v.PositiveCount | None = Field(None, description="Output tokens per minute.")
    concurrency: v.PositiveCount | None = Field(None, description="Calls in flight at once.")
    burst: v.PositiveDuration | None = Field(
        None, description="How much of the request rate may go at once. Default: 1s, or 60s for tenants and users."
    )
    token_burst: v.PositiveDuration | None = Field(None, description="The same for tokens. Default: 60s.")


class SimulationSection(Section):
    first_token: v.Duration = Field(Simulation().first_token, description="The median wait. Default: 300ms.")
    tokens_per_second: v.Number = Field(Simulation().tokens_per_second, description="0: all at once. Default: 80.")
    output_tokens: v.PositiveCount = Field(Simulation().output_tokens, description="A typical answer. Default: 60.")
    error_rate: v.Fraction = Field(Simulation().error_rate, description="The share of calls that fail, such as 10%.")
    error_status: v.ErrorStatus = Field(Simulation().error_status, description="Their status. Default: 503.")
    rpm: v.PositiveCount | None = Field(None, description="Above this many requests per minute it answers 429.")
    tpm: v.PositiveCount | None = Field(None, description="Above this many tokens per minute it answers 429.")
    seed: v.Count | None = Field(None, description="Makes its pacing and failures repeatable.")


class ProviderSection(Section):
    kind: v.Choice[Kind] = Field(description="How the provider is addressed and authenticated.")
    preset: v.Choice[PresetName] | None = Field(
        None, description="Compatible only: a known server's address, quirks and prices."
    )
    base_url: v.SecretText | None = Field(None, description="What the provider's own SDK takes as its base URL.")
    api_key: v.Credential | None = Field(None, description="The provider's key, usually as ${NAME}.")
    apis: v.OneOrMore[v.Choice[ApiName]] | None = Field(None, description="All that it speaks. Default: by kind.")
    api_version: v.HeaderText | None = Field(None, description="Azure only: selects the routes by deployment.")
    auth: v.Choice[Literal["entra"]] | None = Field(None, description="Azure only: Entra tokens instead of a key.")
    region: v.Region | None = Field(None, description="Bedrock's region, or Vertex's location (default: global).")
    project: v.Project | None = Field(None, description="Vertex only: the Google Cloud project.")
    credentials_file: v.SecretText | None = Field(None, description="Vertex only. Default: Google's own search.")
    profile: v.Label | None = Field(None, description="Bedrock only: an AWS profile. Default: the usual chain.")
    headers: dict[str, v.SecretHeader] = Field({}, description="Sent with every call.")
    ca_file: v.Text | None = Field(None, description="PEM certificates to trust instead of the system's.")
    stream_usage: v.Flag | None = Field(
        None, description="false for a server that refuses stream_options.include_usage."
    )
    limits: LimitsSection | None = Field(None, description="The quota of this key, across all models.")
    token_counting: v.Choice[TokenCounting] | None = Field(
        None, description="How the provider charges a call to its token limit. Default: by kind."
    )
    catalogue: v.Label | None = Field(
        None, description="Whose catalogue prices apply, such as groq, or `none`. Default: by base URL, then kind."
    )
    discount: v.ExactPercent | None = Field(None, description="Comes off every price of this provider, such as 15%.")
    simulation: SimulationSection | None = Field(None, description="How a simulated provider behaves.")


class RatesSection(Section):
    input: v.Amount = Field(description="Per million input tokens.")
    output: v.Amount | None = Field(None, description="Per million output tokens. Only embeddings may leave it out.")
    cache_read: v.Amount | None = Field(None, description="Per million tokens read from the provider's cache.")
    cache_write: v.Amount | None = Field(None, description="Per million tokens written to it.")
    cache_write_1h: v.Amount | None = Field(None, description="Per million tokens written to it for an hour.")
    input_audio: v.Amount | None = Field(None, description="Per million audio input tokens.")
    cache_audio_read: v.Amount | None = Field(None, description="Per million audio tokens read from the cache.")
    output_audio: v.Amount | None = Field(None, description="Per million audio output tokens.")
    input_image: v.Amount | None = Field(None, description="Per million image input tokens.")
    output_image: v.Amount | None = Field(None, description="Per million image output tokens.")
    web_search: v.Amount | None = Field(None, description="Per thousand web searches.")
    file_search: v.Amount | None = Field(None, description="Per thousand file searches.")
    request: v.Amount | None = Field(None, description="Per thousand calls.")


class LongContextSection(RatesSection):
    above: v.PositiveCount = Field(description="A call with more input tokens than this is priced here in whole.")


class TariffSection(RatesSection):
    long_context: v.OneOrMore[LongContextSection] = Field([], description="Prices for calls with a large input.")


class PriceSection(TariffSection):
    service_tiers: dict[str, TariffSection] = Field({}, description="Prices by the tier that the provider reports.")


def _free_as_zeros(value: object) -> object:
    if not isinstance(value, str):
        return value
    if value.strip().lower() != "free":
        raise ValueError("Write prices per million tokens, such as {input: 2, output: 10}, or `free`.")
    return dict.fromkeys(RatesSection.model_fields, "0")


Price = Annotated[PriceSection, BeforeValidator(_free_as_zeros), or_short_form({"const": "free"})]


class TargetSection(Section):
    provider: v.Label = Field(description="A name from `providers`.")
    model: v.HeaderText | None = Field(None, description="The name sent to the provider. Default: the caller's.")
    price: Price | None = Field(None, description="In the policy's currency, or `free`. Default: the catalogue's.")
    limits: LimitsSection | None = Field(None, description="On top of the provider's.")
    weight: v.PositiveCount | None = Field(None, description="Neighbouring targets with a weight share the traffic.")
    context_window: v.PositiveCount | None = Field(None, description="In tokens. Default: the catalogue's.")
    max_stops: v.Count | None = Field(None, description="How many stop sequences the provider accepts.")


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
    failures: v.PositiveCount = Field(Circuit().failures, description="Failures in a row that open it. Default: 5.")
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
        None, description="Sent where a cap is needed and there is no other. Default: 4096."
    )
    max_wait: v.Duration | None = Field(None, description="The longest wait for capacity. Default: 10s.")
    batch_max_wait: v.Duration | None = Field(None, description="The same for batch priority. Default: 5m.")
    retry: RetrySection | None = None
    timeouts: TimeoutsSection | None = None
    circuit: CircuitSection | None = Field(None, description="When a failing target is left alone.")
    stop: v.OneOrMore[v.Verbatim] = Field([], description="Stop sequences that the gateway enforces on every answer.")
    cache: CacheSection | None = Field(None, description="Answers repeated calls for free. Default: off.")
    prompt: v.Label | None = Field(None, description="A name from `prompts`, applied when the caller names none.")


class KeySection(Section):
    key: v.Credential = Field(description="`sha256:` and the key's hash, or the key itself.")
    name: v.Label | None = Field(None, description="Shown in the record of each call.")
    expires: v.Moment | None = Field(None, description="Refused from this date or time on.")


Key = Annotated[
    KeySection,
    BeforeValidator(lambda value: value if isinstance(value, dict) else {"key": value or ""}),
    or_short_form({"type": "string", "minLength": 1}),
]


class TenantSection(Section):
    keys: v.OneOrMore[Key] = Field(description="Several, so that one can replace another without downtime.")
    models: v.OneOrMore[v.Label] | None = Field(None, description="The models that it may call. Default: all.")
    providers: v.OneOrMore[v.Label] | None = Field(None, description="Binds fallbacks too. Default: all.")
    prompts: v.OneOrMore[v.Label] | None = Field(None, description="The prompts that it may use. Default: all.")
    cost_center: v.Label | None = Field(None, description="For spend reports.")
    limits: LimitsSection | None = Field(None, description="For the tenant as a whole.")
    user_limits: LimitsSection | None = Field(None, description="For each of its end users.")
    budgets: v.OneOrMore[BudgetSection] = Field([], description="Caps on its spend. All of them apply.")
    deny: v.OneOrMore[v.Choice[Unbounded]] = Field([], description="Features whose cost a budget cannot bound.")


class OperatorSection(Section):
    key: Key
    role: v.Choice[Role]


class RetryBudgetSection(Section):
    percent: v.Percent = Field(RetryBudget().percent, description="Retries as a share of recent calls. Default: 20.")
    floor: v.Count = Field(RetryBudget().floor, description="Retries allowed in any window. Default: 10.")
    window: v.PositiveDuration = Field(RetryBudget().window, description="What counts as recent. Default: 10s.")


class QueueSection(Section):
    max_calls: v.Count = Field(QueueLimits().max_calls, description="Calls that may wait. Default: 10000.")
    max_bytes: v.Size = Field(QueueLimits().max_bytes, description="The size of their bodies. Default: 256MiB.")


class WebhookSection(Section):
    url: v.SecretText = Field(description="Where alerts are posted, such as a Slack incoming webhook.")
    secret: v.Credential | None = Field(None, description="Signs each message.")


class TracingSection(Section):
    endpoint: v.SecretText = Field(description="An OTLP/HTTP collector, such as http://127.0.0.1:4318.")
    headers: dict[str, v.SecretHeader] = Field({}, description="Sent with every export.")
    sample: v.Fraction = Field(1, description="The share of calls traced, unless `traceparent` decides. Default: 100%.")
    service_name: v.Label = Field("llm-gateway", description="Default: llm-gateway.")


# May be empty, so that `state: ${REDIS_URL:-}` serves both a laptop and a cluster.
OptionalUrl = Annotated[v.SecretText | None, BeforeValidator(lambda value: None if value == "" else value)]


class ReportSection(Section):
    """The settings that a report needs. None is a provider's or a tenant's key."""

    currency: v.Currency = Field("USD", description="Of all prices and reports. Default: USD.")
    timezone: v.Timezone = Field(ZoneInfo("UTC"), description="Report days follow it. Default: UTC.")
    usd_rate: v.ExchangeRate | None = Field(None, description="What one US dollar costs in `currency`.")
    ledger: OptionalUrl = Field(None, description="A PostgreSQL URL. Default: SQLite in the data folder.")
    budgets: v.OneOrMore[BudgetSection] = Field([], description="Caps on the spend of all tenants together.")


class SettingsSection(ReportSection):
    """The top level, apart from the named sections."""

    version: Annotated[Literal["1"], GetPydanticSchema(get_pydantic_json_schema=lambda *_: {"const": 1})] = "1"
    state: OptionalUrl = Field(None, description="A Redis URL, for limits across workers. Default: in this process.")
    cache_store: OptionalUrl = Field(None, description="A Redis URL for cached answers. Default: the same as `state`.")
    cache_max_bytes: v.Size | None = Field(None, description="Of a cache that is in memory. Default: 256MiB.")
    retention: v.Retention | None = Field(None, description="How long single records are kept. Default: for good.")
    webhook: WebhookSection | None = Field(None, description="Is told of budget thresholds and rollbacks.")
    tracing: TracingSection | None = Field(None, description="Exports OpenTelemetry spans. Default: off.")
    max_prompt_labels: v.Count | None = Field(None, description="Callers' own prompt labels in metrics. Default: 100.")
    max_calls_in_flight: v.PositiveCount | None = Field(None, description="Per worker; more are shed. Default: 10000.")
    shutdown_delay: v.Duration | None = Field(
        None, description="How long new calls are still served after readiness has failed. Default: 0."
    )
    on_state_outage: v.Choice[Literal["degrade", "refuse"]] | None = Field(None, description="Default: degrade.")
    shutdown_grace: v.Duration | None = Field(None, description="How long calls may finish at exit. Default: 5m.")
    max_request_bytes: v.Size | None = Field(None, description="After decompression. Default: 32MiB.")
    heartbeat: v.DurationOrOff = Field(None, description="Keeps a silent stream open; or `off`. Default: 15s.")
    retry_budget: RetryBudgetSection | None = Field(None, description="Keeps retries from amplifying an outage.")
    queue: QueueSection | None = Field(None, description="Bounds the calls that wait for capacity, in each worker.")


# Sections that map names to entries. A folder's files are merged by name within each.
NAMED_SECTIONS: dict[str, type[Section]] = {
    "operators": OperatorSection,
    "providers": ProviderSection,
    "models": ModelSection,
    "tenants": TenantSection,
    "prompts": PromptSection,
}
REQUIRED_SECTIONS = ("providers", "models", "tenants")
