"""Compiles every section, in the order in which they refer to each other.

Reads and checks the top level, apart from the named sections.
"""

from collections.abc import Callable, Collection
from decimal import Decimal
from typing import TypeVar

from gateway.config.compile.incremental import CompileCache, compile_prompts, compile_tenants
from gateway.config.compile.keys import KeyRing
from gateway.config.compile.models import compile_model, is_pattern, patterns_by_specificity
from gateway.config.compile.prompts import warn_of_refusals
from gateway.config.compile.providers import compile_provider
from gateway.config.compile.tenants import check_downgrade, check_tenant, compile_budgets
from gateway.config.faults import closest, suggest
from gateway.config.policy import Operator, Policy, QueueLimits, RetryBudget, Tracing, Webhook
from gateway.config.prices.resolver import PriceResolver
from gateway.config.schema.models import ModelSection
from gateway.config.schema.providers import ProviderSection
from gateway.config.schema.section import given
from gateway.config.schema.settings import NAMED_SECTIONS, REQUIRED_SECTIONS, ReportSection, SettingsSection
from gateway.config.schema.tenants import OperatorSection
from gateway.config.schema.validation import validate, validate_entries
from gateway.config.source.document import PolicyDocument
from gateway.config.source.yaml_tree import KeyPath
from gateway.config.urls import check_http_url, check_ledger_url, parse_address
from gateway.model.secret import Secret


def compile_policy(document: PolicyDocument, reusable: CompileCache) -> Policy:
    """Goes on past every fault with whatever is sound, so that one run finds them all."""
    setting_names = [name for name in document.top if name not in NAMED_SECTIONS]
    settings = read_settings(document, SettingsSection, setting_names)
    _check_required_sections(document, setting_names)
    check_settings(document, settings)

    provider_sections = dict(validate_entries(document, "providers", ProviderSection))
    providers = {name: compile_provider(document, name, section) for name, section in provider_sections.items()}
    pricing = PriceResolver(
        document, provider_sections, Decimal(1) if settings.currency == "USD" else settings.usd_rate
    )
    models = {
        name: compile_model(document, name, section, providers, pricing)
        for name, section in validate_entries(document, "models", ModelSection)
    }
    prompts = compile_prompts(document, reusable)

    key_ring = KeyRing(document, settings.timezone)
    for name, operator in validate_entries(document, "operators", OperatorSection):
        key_ring.add(("operators", name, "key"), operator.key, Operator(name, operator.role))
    tenants = {}
    for tenant, section in compile_tenants(document, settings.timezone, reusable):
        tenants[tenant.name] = tenant
        check_tenant(document, tenant, section, models)
        warn_of_refusals(document, tenant, models, prompts)
        for index, key in enumerate(section.keys):
            key_ring.add(("tenants", tenant.name, "keys", index), key, tenant)

    for name, provider_section in provider_sections.items():
        _check_id_owners(document, name, provider_section)

    budgets = compile_budgets(document, None, settings.budgets, settings.timezone)
    for index, budget in enumerate(budgets):
        if budget.downgrade:
            check_downgrade(document, ("budgets", index), budget.downgrade.model)

    return Policy(
        providers=providers,
        models={name: model for name, model in models.items() if not is_pattern(name)},
        patterns=patterns_by_specificity(models.values()),
        tenants=tenants,
        prompts=prompts,
        keys=key_ring.keys,
        currency=settings.currency,
        timezone=settings.timezone,
        retry_budget=RetryBudget(**given(settings.retry_budget)),
        queue=QueueLimits(**given(settings.queue)),
        budgets=budgets,
        webhook=Webhook(settings.webhook.url, settings.webhook.secret) if settings.webhook else None,
        **settings.given("ledger", "retention", "cache_store", "cache_max_bytes"),
        tracing=Tracing(**settings.tracing.given()) if settings.tracing else None,
        **settings.given("max_prompt_labels", "max_calls_in_flight", "max_bytes_in_flight", "shutdown_delay"),
        digest=document.digest.hexdigest()[:12],
        warnings=tuple(map(str, document.warnings)),
        **settings.given("state", "on_state_outage", "shutdown_grace", "max_request_bytes", "heartbeat"),
    )


def _check_id_owners(document: PolicyDocument, provider: str, section: ProviderSection) -> None:
    """This only warns, since the ids of a tenant that has been removed should stay closed to the others."""
    tenants = document.names("tenants") if section.id_owners else ()
    for held_id, owner in section.id_owners.items():
        if owner not in tenants:
            message = f"No tenant has this name, so every call with this id gets 404. {suggest(owner, tenants)}"
            document.warn(("providers", provider, "id_owners", held_id), message)


def _check_required_sections(document: PolicyDocument, other_names: list[str]) -> None:
    misspelt = {closest(name, NAMED_SECTIONS) for name in other_names}
    for section in REQUIRED_SECTIONS:
        if section not in document.top and section not in misspelt:
            document.fault((), f"`{section}` is missing. Add it; `gateway init DIR` writes a policy to start from.")
        elif section in document.top and not document.names(section):
            document.warn((section,), "This section is empty, so no call can be served. Add an entry.")


S = TypeVar("S", bound=ReportSection)


def read_settings(document: PolicyDocument, section: type[S], names: Collection[str]) -> S:
    """Leaves out those with a fault, each of which is checked alone so that the others still apply."""
    values = {name: document.read((name,)) for name in names}
    return section.model_validate({n: v for n, v in values.items() if validate(document, (), section, {n: v})})


def check_settings(document: PolicyDocument, settings: SettingsSection) -> None:
    currency_is_sound = not any(fault.key == "currency" for fault in document.faults)
    if currency_is_sound and settings.currency == "USD" and settings.usd_rate not in (None, 1):
        document.fault(("usd_rate",), "The policy's currency is USD. Remove this, or set `currency`.")
    check_url(document, ("state",), settings.state, parse_address)
    check_url(document, ("cache_store",), settings.cache_store, parse_address)
    check_url(document, ("ledger",), settings.ledger, check_ledger_url)
    check_url(document, ("webhook", "url"), settings.webhook.url if settings.webhook else None, check_http_url)
    check_url(
        document, ("tracing", "endpoint"), settings.tracing.endpoint if settings.tracing else None, check_http_url
    )
    if settings.state and not settings.ledger:
        message = (
            "`state` is shared and the ledger is not, so replicas on different machines would each keep a part of "
            "the books. Set `ledger: postgresql://…`, unless all workers use one data folder."
        )
        document.warn(("state",), message)
    if settings.webhook and not settings.webhook.secret:
        document.warn(("webhook",), "Its messages are not signed. Add `secret`, unless the receiver is Slack.")


def check_url(document: PolicyDocument, path: KeyPath, url: Secret | None, check: Callable[[str], object]) -> None:
    try:
        if url:
            check(url.reveal())
    except ValueError as error:
        document.fault(path, str(error))
