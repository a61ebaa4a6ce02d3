"""The compiled policy: validated, immutable objects that every call reads. All durations are in seconds.

Most fields have the name of their key in the policy file, and docs/policy.md describes those.
"""

import hashlib
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias
from zoneinfo import ZoneInfo

from gateway.model.budget import Budget
from gateway.model.secret import Secret
from gateway.model.simulation import Simulation
from gateway.providers.adapter import AbandonedCalls, ApiName, Cloud, ProviderAdapter, TokenCounting
from gateway.providers.registry import ADAPTERS
from gateway.rules.prices import PriceList
from gateway.rules.prompts.rollout import Prompt

Role: TypeAlias = Literal["admin", "viewer", "metrics"]

# The features that a tenant's `deny` can name. Each can cost far more than the size of the request suggests.
DeniableFeature: TypeAlias = Literal["server_tools", "provider_context"]


@dataclass(frozen=True, slots=True)
class Limits:
    """Rate and concurrency limits. None means that there is no limit of that kind."""

    rpm: int | None = None
    tpm: int | None = None
    input_tpm: int | None = None
    output_tpm: int | None = None
    concurrency: int | None = None
    burst: float = 1  # the capacity of the request bucket, in seconds of its rate
    token_burst: float = 60  # the same for the token buckets


@dataclass(frozen=True, slots=True)
class Identity:
    """The source of a provider's short-lived cloud credentials.

    Providers with equal identities share their credentials, also across reloads.
    """

    cloud: Cloud
    source: str | None = None  # Google's credentials file, or an AWS profile. None: the cloud's usual chain


@dataclass(frozen=True, slots=True, eq=False)
class Provider:
    """An account at an upstream API: its address, its credentials and its quota."""

    name: str
    kind: str
    # This has no trailing slash, and ends where the adapter's own part of a URL begins.
    base_url: str = field(repr=False)  # some proxies take a token in the path
    apis: frozenset[ApiName]
    api_key: Secret | None = None
    api_version: str | None = None  # azure: selects the routes that have the deployment in the path
    headers: Mapping[str, Secret] = field(default_factory=dict)  # names in lower case
    tls: ssl.SSLContext | None = None  # None: trust the default certificate authorities
    stream_usage: bool = True  # whether it accepts stream_options.include_usage
    limits: Limits = Limits()
    token_counting: TokenCounting = "actual"
    simulation: Simulation | None = None
    region: str | None = None  # vertex and bedrock
    project: str | None = None  # vertex
    identity: Identity | None = None  # set if cloud credentials are used instead of `api_key`
    max_stops: int = 4  # how many stop sequences it accepts
    # These two are about the ids of objects that the provider stores, such as files.
    shared_ids: frozenset[str] = frozenset()  # the ids that every tenant may use
    id_owners: frozenset[tuple[str, str]] = frozenset()  # (id, the only tenant that may use it)

    @property
    def adapter(self) -> ProviderAdapter:
        return ADAPTERS[self.kind]


class PriceBook(Protocol):
    """A target's prices. `model` is the name sent to the provider and `when` is seconds since the epoch."""

    def prices(self, model: str, when: float) -> PriceList | None:
        """Return the policy's prices, or else the catalogue's. Return None if neither has any."""

    def side_call_prices(self, model: str, when: float) -> PriceList | None:
        """Return the catalogue's prices for another model of this provider, which the target's `price` omits."""

    def context_window(self, model: str) -> int | None:
        """Return the model's context window in tokens, or None if the catalogue does not know it."""


# Bounds each `learned_` dictionary of a target. If the model is a pattern, callers choose the names in them.
MAX_LEARNED_MODELS = 512


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """One place where a model's calls can be sent: a provider, and a model of that provider."""

    provider: Provider
    model: str | None  # None: send the model name that the caller sent
    price_book: PriceBook
    limits: Limits = Limits()
    weight: int | None = None  # adjacent targets that have a weight are load-balanced by it
    context_window: int | None = None
    max_stops: int | None = None  # how many stop sequences it accepts; None: inferred from its kind and name
    max_output_tokens: int | None = None  # None: inferred from its kind and name
    max_tokens_per_second: int | None = None  # None: inferred from its host
    finishes_abandoned_calls: AbandonedCalls | None = None  # None: inferred from its host
    # These are learned from the provider's replies, by model name. They are the only mutable parts of a policy.
    learned_max_output: dict[str, int] = field(default_factory=dict)  # the maximum that it named in rejecting a cap
    learned_priority: dict[str, bool] = field(default_factory=dict)  # whether the default service tier is priority


@dataclass(frozen=True, slots=True)
class Retry:
    """How many attempts a call gets over all its targets, and the first and the longest backoff between them."""

    attempts: int = 3
    base: float = 0.5
    cap: float = 20


@dataclass(frozen=True, slots=True)
class Timeouts:
    connect: float = 5
    first_token: float = 300
    idle: float = 120
    total: float | None = None  # None: depends on whether the call is streamed
    attempt: float | None = None  # None: depends on the number of targets


@dataclass(frozen=True, slots=True)
class Circuit:
    """The settings of the circuit breakers of a model's targets."""

    failures: int | None = None  # open after this many failures in a row; None: open by the failure rate
    probe_every: float = 10


@dataclass(frozen=True, slots=True)
class Caching:
    ttl: float = 3600
    normalise: Literal["exact", "whitespace", "question"] = "whitespace"
    shared: bool = False  # whether a tenant's end users get each other's cached answers
    any_temperature: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """A model name that callers may send, with its targets in the order of fallback."""

    name: str  # may be a pattern
    targets: tuple[Target, ...]
    max_output_tokens: int | None = None
    default_output_tokens: int | None = None  # None: the longest answer that the model can give
    max_wait: float = 10
    batch_max_wait: float = 300
    retry: Retry = Retry()
    timeouts: Timeouts = Timeouts()
    circuit: Circuit = Circuit()
    stop: tuple[str, ...] = ()
    cache: Caching | None = None
    prompt: str | None = None  # applied when the caller names none


@dataclass(frozen=True, slots=True, eq=False)
class Tenant:
    """A team or an application that calls the gateway, with its permissions, limits and budgets."""

    name: str
    models: frozenset[str] | None = None  # entries of the policy's `models`, or names that match one; None: all
    providers: frozenset[str] | None = None
    cost_center: str | None = None
    limits: Limits = Limits(burst=60)
    user_limits: Limits = Limits(burst=60)
    budgets: tuple[Budget, ...] = ()
    deny: frozenset[DeniableFeature] = frozenset()
    prompts: frozenset[str] | None = None

    def may_use(self, model: Model, name: str) -> bool:
        """Return whether the tenant may call `name`, which is the caller's name that resolved to `model`."""
        return self.models is None or model.name in self.models or name in self.models

    def may_use_prompt(self, name: str) -> bool:
        return self.prompts is None or name in self.prompts

    def may_reach(self, provider: Provider) -> bool:
        return self.providers is None or provider.name in self.providers


@dataclass(frozen=True, slots=True)
class Operator:
    """A person or a program that may use the operators' API and the console, but cannot call a model."""

    name: str
    role: Role


@dataclass(frozen=True, slots=True)
class Key:
    """An API key of the gateway's own. Only its hash is kept."""

    owner: Tenant | Operator
    name: str | None = None
    expires: float | None = None  # seconds since the epoch
    digest: bytes = field(default=b"", repr=False)  # SHA-256

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


@dataclass(frozen=True, slots=True)
class RetryBudget:
    """Limits retries to `percent` of the calls in the last `window`, but always allows `floor` retries."""

    percent: float = 20
    floor: int = 10
    window: float = 10


@dataclass(frozen=True, slots=True)
class QueueLimits:
    """Bounds the calls that wait for capacity in one worker, and the total size of their bodies."""

    max_calls: int = 10_000
    max_bytes: int = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Webhook:
    url: Secret
    secret: Secret | None = None


@dataclass(frozen=True, slots=True)
class Tracing:
    endpoint: Secret
    headers: Mapping[str, Secret] = field(default_factory=dict)
    sample: float = 1
    service_name: str = "llm-gateway"


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    providers: Mapping[str, Provider]
    models: Mapping[str, Model]  # exact names only
    patterns: tuple[tuple[re.Pattern[str], Model], ...]  # the most specific first
    tenants: Mapping[str, Tenant]
    keys: Mapping[bytes, Key] = field(repr=False)  # by SHA-256 digest
    currency: str = "USD"
    timezone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    state: Secret | None = None  # a Redis URL, which may hold a password
    on_state_outage: Literal["degrade", "refuse"] = "degrade"
    shutdown_grace: float = 300
    max_request_bytes: int = 32 * 2**20
    heartbeat: float | None = 15
    retry_budget: RetryBudget = RetryBudget()
    queue: QueueLimits = QueueLimits()
    budgets: tuple[Budget, ...] = ()  # over the whole gateway
    webhook: Webhook | None = None
    ledger: Secret | None = None  # a PostgreSQL URL
    retention: float | None = None
    cache_store: Secret | None = None  # a Redis URL; None: use `state`
    cache_max_bytes: int = 256 * 2**20
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    tracing: Tracing | None = None
    max_prompt_labels: int = 100
    max_calls_in_flight: int = 10_000
    max_bytes_in_flight: int = 2**30
    shutdown_delay: float = 0
    digest: str = ""  # a hash of the policy's files, before variables are expanded
    warnings: tuple[str, ...] = ()

    def find_key(self, key: bytes) -> Key | None:
        return self.keys.get(hashlib.sha256(key).digest())

    def find_model(self, name: str) -> Model | None:
        """Return the model with this exact name, or else the most specific pattern that matches it, or None."""
        if model := self.models.get(name):
            return model
        return next((model for pattern, model in self.patterns if pattern.fullmatch(name)), None)
