"""The compiled policy: immutable, checked, and ready for use on every call. Times are seconds."""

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
from gateway.rules.prices import PriceList
from gateway.rules.prompts.rollout import Prompt

Kind: TypeAlias = Literal["openai", "azure", "compatible", "anthropic", "gemini", "vertex", "bedrock", "simulated"]
ApiName: TypeAlias = Literal["chat", "responses", "embeddings", "messages", "count_tokens", "gemini", "converse"]
Role: TypeAlias = Literal["admin", "viewer", "metrics"]

# Features whose worst case is far above the request's own size.
Unbounded: TypeAlias = Literal["server_tools", "provider_context"]

# How a provider charges a call to its token limit:
#   reserved  the input and the output cap, on arrival, with no refund
#   actual    the tokens that were used
#   uncached  the tokens that were used, except cache reads
TokenCounting: TypeAlias = Literal["reserved", "actual", "uncached"]

# The calls that a provider finishes, and bills in full, although the gateway has hung up.
AbandonedCalls: TypeAlias = Literal["none", "unstreamed", "all"]


@dataclass(frozen=True, slots=True)
class Limits:
    rpm: int | None = None
    tpm: int | None = None
    input_tpm: int | None = None
    output_tpm: int | None = None
    concurrency: int | None = None
    burst: float = 1
    token_burst: float = 60


@dataclass(frozen=True, slots=True)
class Identity:
    """Where credentials that expire come from. Providers with equal ones share them, across reloads too."""

    cloud: Literal["google", "aws", "entra"]
    source: str | None = None  # Google's credentials file, or an AWS profile. None: the cloud's usual chain


@dataclass(frozen=True, slots=True, eq=False)
class Provider:
    name: str
    kind: Kind
    # No trailing slash. openai and compatible: what goes before /chat/completions. anthropic: what goes before
    # /v1/messages. azure: what goes before /openai. gemini and vertex: what goes before the version.
    # bedrock: what goes before /model.
    base_url: str = field(repr=False)  # some proxies take a token in the path
    apis: frozenset[ApiName]
    api_key: Secret | None = None
    api_version: str | None = None  # azure: selects the routes that have the deployment in the path
    headers: Mapping[str, Secret] = field(default_factory=dict)  # names in lower case
    tls: ssl.SSLContext | None = None  # None: the system's certificate authorities
    stream_usage: bool = True  # whether it accepts stream_options.include_usage
    limits: Limits = Limits()
    token_counting: TokenCounting = "actual"
    simulation: Simulation | None = None
    region: str | None = None  # vertex and bedrock
    project: str | None = None  # vertex
    identity: Identity | None = None  # where there is no `api_key`, and a cloud's credentials stand in
    max_stops: int | None = None  # None: as its kind has it
    shared_ids: frozenset[str] = frozenset()  # of what it keeps, which every tenant may name
    id_owners: frozenset[tuple[str, str]] = frozenset()  # ids of what it keeps, each with the only tenant that may


class PriceBook(Protocol):
    """A target's prices. `model` is the name sent to the provider and `when` is seconds since the epoch."""

    def prices(self, model: str, when: float) -> PriceList | None:
        """From the policy, or else the catalogue. None if neither has a price."""

    def side_call_prices(self, model: str, when: float) -> PriceList | None:
        """For another model of the same provider, which the target's own `price` does not cover."""

    def context_window(self, model: str) -> int | None:
        """As the catalogue has it."""


MOST_LEARNED_MODELS = 512  # for one target, whose names callers choose if the model is a pattern


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    provider: Provider
    model: str | None  # None: the caller's name
    price_book: PriceBook
    limits: Limits = Limits()
    weight: int | None = None  # neighbouring targets that have one share the traffic
    context_window: int | None = None
    max_stops: int | None = None  # how many stop sequences it accepts; None: what its kind and name suggest
    max_output_tokens: int | None = None  # None: what its kind and name suggest
    max_tokens_per_second: int | None = None  # None: what its host suggests
    finishes_abandoned_calls: AbandonedCalls | None = None  # likewise
    # By model, from the provider's replies. These are the only parts of a policy that calls change.
    learned_max_output: dict[str, int] = field(default_factory=dict)  # as stated when it rejected a cap
    learned_priority: dict[str, bool] = field(default_factory=dict)  # whether that is the account's default tier


@dataclass(frozen=True, slots=True)
class Retry:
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
    failures: int | None = None  # in a row. None: the target is judged by its failure rate
    probe_every: float = 10


@dataclass(frozen=True, slots=True)
class Caching:
    ttl: float = 3600
    normalise: Literal["exact", "whitespace", "question"] = "whitespace"
    shared: bool = False  # between a tenant's end users
    any_temperature: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    name: str  # may be a pattern
    targets: tuple[Target, ...]
    max_output_tokens: int | None = None
    default_output_tokens: int | None = None  # None: the model's whole answer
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
    name: str
    models: frozenset[str] | None = None  # entries of `models`, or single names that match a pattern there; None: all
    providers: frozenset[str] | None = None
    cost_center: str | None = None
    limits: Limits = Limits(burst=60)
    user_limits: Limits = Limits(burst=60)
    budgets: tuple[Budget, ...] = ()
    deny: frozenset[Unbounded] = frozenset()
    prompts: frozenset[str] | None = None

    def may_use(self, model: Model, name: str) -> bool:
        return self.models is None or model.name in self.models or name in self.models

    def may_use_prompt(self, name: str) -> bool:
        return self.prompts is None or name in self.prompts

    def may_reach(self, provider: Provider) -> bool:
        return self.providers is None or provider.name in self.providers


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    role: Role


@dataclass(frozen=True, slots=True)
class Key:
    owner: Tenant | Operator
    name: str | None = None
    expires: float | None = None  # seconds since the epoch
    digest: bytes = field(default=b"", repr=False)  # SHA-256

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


@dataclass(frozen=True, slots=True)
class RetryBudget:
    percent: float = 20
    floor: int = 10
    window: float = 10


@dataclass(frozen=True, slots=True)
class QueueLimits:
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
    cache_store: Secret | None = None  # None: as `state`
    cache_max_bytes: int = 256 * 2**20
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    tracing: Tracing | None = None
    max_prompt_labels: int = 100
    max_calls_in_flight: int = 10_000
    max_bytes_in_flight: int = 2**30
    shutdown_delay: float = 0
    digest: str = ""  # of its files as written, before variables are filled in
    warnings: tuple[str, ...] = ()

    def find_key(self, key: bytes) -> Key | None:
        return self.keys.get(hashlib.sha256(key).digest())

    def find_model(self, name: str) -> Model | None:
        if model := self.models.get(name):
            return model
        return next((model for pattern, model in self.patterns if pattern.fullmatch(name)), None)
