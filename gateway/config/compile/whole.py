"""Compiles every section, in the order in which they refer to each other."""

from decimal import Decimal

from gateway.config.compile.budgets import compile_budgets
from gateway.config.compile.keys import KeyRing
from gateway.config.compile.models import compile_model, is_pattern, patterns_by_specificity
from gateway.config.compile.prompts import warn_of_refusals
from gateway.config.compile.providers import compile_provider
from gateway.config.compile.reuse import Reusable, compile_prompts, compile_tenants
from gateway.config.compile.settings import check_settings, read_settings
from gateway.config.compile.tenants import check_downgrade, check_tenant
from gateway.config.faults import closest, suggest
from gateway.config.policy import Operator, Policy, QueueLimits, RetryBudget, Tracing, Webhook
from gateway.config.prices.pricing import Pricing
from gateway.config.schema.models import ModelSection
from gateway.config.schema.providers import ProviderSection
from gateway.config.schema.section import given
from gateway.config.schema.tenants import OperatorSection
from gateway.config.schema.top import NAMED_SECTIONS, REQUIRED_SECTIONS, SettingsSection
from gateway.config.schema.validation import validate_entries
from gateway.config.source.document import Document


def compile_policy(document: Document, reusable: Reusable) -> Policy:
    """Goes on past every fault with whatever is sound, so that one run finds them all."""
    setting_names = [name for name in document.top if name not in NAMED_SECTIONS]
    settings = read_settings(document, SettingsSection, setting_names)
    _check_required_sections(document, setting_names)
    check_settings(document, settings)

    provider_sections = dict(validate_entries(document, "providers", ProviderSection))
    providers = {name: compile_provider(document, name, section) for name, section in provider_sections.items()}
    pricing = Pricing(document, provider_sections, Decimal(1) if settings.currency == "USD" else settings.usd_rate)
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


def _check_id_owners(document: Document, provider: str, section: ProviderSection) -> None:
    """This only warns, since the ids of a tenant that has been removed should stay closed to the others."""
    tenants = document.names("tenants") if section.id_owners else ()
    for held_id, owner in section.id_owners.items():
        if owner not in tenants:
            message = f"No tenant has this name, so every call with this id gets 404. {suggest(owner, tenants)}"
            document.warn(("providers", provider, "id_owners", held_id), message)


def _check_required_sections(document: Document, other_names: list[str]) -> None:
    misspelt = {closest(name, NAMED_SECTIONS) for name in other_names}
    for section in REQUIRED_SECTIONS:
        if section not in document.top and section not in misspelt:
            document.fault((), f"`{section}` is missing. Add it; `gateway init DIR` writes a policy to start from.")
        elif section in document.top and not document.names(section):
            document.warn((section,), "This section is empty, so no call can be served. Add an entry.")
