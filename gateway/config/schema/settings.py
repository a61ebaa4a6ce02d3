"""The keys at a policy's top level."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, GetPydanticSchema

from gateway.config.policy import QueueLimits, RetryBudget
from gateway.config.schema import values as v
from gateway.config.schema.budgets import BudgetSection
from gateway.config.schema.models import ModelSection
from gateway.config.schema.prompts import PromptSection
from gateway.config.schema.providers import ProviderSection
from gateway.config.schema.section import Section
from gateway.config.schema.tenants import OperatorSection, TenantSection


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
    """The top-level settings that a report needs. They include no provider's or tenant's key."""

    currency: v.Currency = Field("USD", description="Of all prices and reports. Default: USD.")
    timezone: v.Timezone = Field(ZoneInfo("UTC"), description="Report days follow it. Default: UTC.")
    usd_rate: v.ExchangeRate | None = Field(None, description="What one US dollar costs in `currency`.")
    ledger: OptionalUrl = Field(None, description="A PostgreSQL URL. Default: SQLite in the data folder.")
    budgets: v.OneOrMore[BudgetSection] = Field([], description="Caps on the spend of all tenants together.")


class SettingsSection(ReportSection):
    """All top-level settings, apart from the `NAMED_SECTIONS`."""

    version: Annotated[Literal["1"], GetPydanticSchema(get_pydantic_json_schema=lambda *_: {"const": 1})] = "1"
    state: OptionalUrl = Field(None, description="A Redis URL, for limits across workers. Default: in this process.")
    cache_store: OptionalUrl = Field(None, description="A Redis URL for cached answers. Default: the same as `state`.")
    cache_max_bytes: v.Size | None = Field(None, description="Of the cache, in memory or on Redis. Default: 256MiB.")
    retention: v.Retention | None = Field(None, description="How long single records are kept. Default: for good.")
    webhook: WebhookSection | None = Field(
        None, description="Is told of budget thresholds, rollbacks and refused reloads."
    )
    tracing: TracingSection | None = Field(None, description="Exports OpenTelemetry spans. Default: off.")
    max_prompt_labels: v.Count | None = Field(None, description="Callers' own prompt labels in metrics. Default: 100.")
    max_bytes_in_flight: v.Size | None = Field(
        None, description="Memory for request bodies, per worker; large calls are shed past it. Default: 1GiB."
    )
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
