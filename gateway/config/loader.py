"""From files to a compiled policy, or to a list of everything that is wrong with them."""

import gc
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

from pydantic import Field

from gateway.config import schema
from gateway.config.addresses import check_http_url, check_ledger_url
from gateway.config.budgets import BudgetSection, compile_budgets
from gateway.config.document import Document
from gateway.config.faults import PolicyError, closest
from gateway.config.files import Stamp
from gateway.config.keys import KeyRing
from gateway.config.models import compile_model, is_pattern, patterns_by_specificity
from gateway.config.policy import Operator, Policy, QueueLimits, RetryBudget, Tracing, Webhook
from gateway.config.pricing import Pricing
from gateway.config.prompt_schema import PromptSection
from gateway.config.prompts import compile_prompt, warn_of_refusals
from gateway.config.providers import compile_provider
from gateway.config.redis_url import parse_address
from gateway.config.section import Section, given
from gateway.config.tenants import check_downgrade, compile_tenant
from gateway.config.tree import KeyPath
from gateway.config.validation import validate, validate_entries
from gateway.config.values import OneOrMore
from gateway.model.budget import Budget
from gateway.model.secret import Secret
from gateway.rules.rollout import Prompt

S = TypeVar("S", bound=schema.ReportSection)


@dataclass(frozen=True, slots=True)
class ReportSettings:
    currency: str
    timezone: ZoneInfo
    usd_rate: Decimal | None = None
    ledger: Secret | None = None
    budgets: tuple[Budget, ...] = ()  # the whole gateway's, then each tenant's


class _BudgetsOnly(Section):
    budgets: OneOrMore[BudgetSection] = Field([])


def load_policy(
    path: Path, environ: Mapping[str, str] = os.environ, other_files: dict[Path, Stamp] | None = None
) -> Policy:
    """Adds the files that the policy names to `other_files`, even if it has faults."""
    with _without_collections(), closing(Document(path, environ, schema.NAMED_SECTIONS)) as document:
        policy = _compile(document)
    if other_files is not None:
        other_files |= document.other_files
    if document.faults:
        raise PolicyError(*document.faults)
    return policy


def load_report_settings(path: Path, environ: Mapping[str, str] = os.environ) -> ReportSettings:
    """Reads nothing more, so that a report needs no provider's key."""
    document = Document(path, environ, schema.NAMED_SECTIONS)
    settings = _settings(document, schema.ReportSection, document.top.keys() & schema.ReportSection.model_fields)
    _check_url(document, ("ledger",), settings.ledger, check_ledger_url)
    budgets = compile_budgets(document, None, settings.budgets, settings.timezone)
    for name in document.names("tenants"):
        _, found = document.locate(wanted := ("tenants", name, "budgets"))
        if found == wanted and (own := validate(document, found[:2], _BudgetsOnly, {"budgets": document.read(found)})):
            budgets += compile_budgets(document, name, own.budgets, settings.timezone)
    if document.faults:
        raise PolicyError(*document.faults)
    return ReportSettings(settings.currency, settings.timezone, settings.usd_rate, settings.ledger, budgets)


def load_prompts(path: Path, environ: Mapping[str, str] = os.environ) -> dict[str, Prompt]:
    """Likewise needs no key. A prompt with a fault is left out, so that the others can still be rolled back."""
    document = Document(path, environ, schema.NAMED_SECTIONS)
    prompts = {}
    for name, section in validate_entries(document, "prompts", PromptSection):
        faults = len(document.faults)
        prompt = compile_prompt(document, name, section)
        if len(document.faults) == faults:
            prompts[name] = prompt
    return prompts


@contextmanager
def _without_collections() -> Iterator[None]:
    """The collector would walk a large policy's tree again and again, find nothing, and stop every call meanwhile."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compile(document: Document) -> Policy:
    """Goes on past every fault with whatever is sound, so that one run finds them all."""
    setting_names = [name for name in document.top if name not in schema.NAMED_SECTIONS]
    settings = _settings(document, schema.SettingsSection, setting_names)
    _check_required_sections(document, setting_names)
    _check_settings(document, settings)

    provider_sections = dict(validate_entries(document, "providers", schema.ProviderSection))
    providers = {name: compile_provider(document, name, section) for name, section in provider_sections.items()}
    pricing = Pricing(document, provider_sections, Decimal(1) if settings.currency == "USD" else settings.usd_rate)
    models = {
        name: compile_model(document, name, section, providers, pricing)
        for name, section in validate_entries(document, "models", schema.ModelSection)
    }
    prompts = {
        name: compile_prompt(document, name, section)
        for name, section in validate_entries(document, "prompts", PromptSection)
    }

    key_ring = KeyRing(document, settings.timezone)
    for name, operator in validate_entries(document, "operators", schema.OperatorSection):
        key_ring.add(("operators", name, "key"), operator.key, Operator(name, operator.role))
    tenants = {}
    for name, section in validate_entries(document, "tenants", schema.TenantSection):
        tenants[name] = compile_tenant(document, name, section, models, settings.timezone)
        warn_of_refusals(document, tenants[name], models, prompts)
        for index, key in enumerate(section.keys):
            key_ring.add(("tenants", name, "keys", index), key, tenants[name])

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
        **settings.given("max_prompt_labels", "max_calls_in_flight", "shutdown_delay"),
        digest=document.digest.hexdigest()[:12],
        warnings=tuple(map(str, document.warnings)),
        **settings.given("state", "on_state_outage", "shutdown_grace", "max_request_bytes", "heartbeat"),
    )


def _settings(document: Document, section: type[S], names: Collection[str]) -> S:
    """Leaves out those with a fault, each of which is checked alone so that the others still apply."""
    values = {name: document.read((name,)) for name in names}
    return section.model_validate({n: v for n, v in values.items() if validate(document, (), section, {n: v})})


def _check_required_sections(document: Document, other_names: list[str]) -> None:
    misspelt = {closest(name, schema.NAMED_SECTIONS) for name in other_names}
    for section in schema.REQUIRED_SECTIONS:
        if section not in document.top and section not in misspelt:
            document.fault((), f"`{section}` is missing. Add it; `gateway init DIR` writes a policy to start from.")
        elif section in document.top and not document.names(section):
            document.warn((section,), "This section is empty, so no call can be served. Add an entry.")


def _check_settings(document: Document, settings: schema.SettingsSection) -> None:
    currency_is_sound = not any(fault.key == "currency" for fault in document.faults)
    if currency_is_sound and settings.currency == "USD" and settings.usd_rate not in (None, 1):
        document.fault(("usd_rate",), "The policy's currency is USD. Remove this, or set `currency`.")
    _check_url(document, ("state",), settings.state, parse_address)
    _check_url(document, ("cache_store",), settings.cache_store, parse_address)
    _check_url(document, ("ledger",), settings.ledger, check_ledger_url)
    _check_url(document, ("webhook", "url"), settings.webhook.url if settings.webhook else None, check_http_url)
    _check_url(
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


def _check_url(document: Document, path: KeyPath, url: Secret | None, check: Callable[[str], object]) -> None:
    try:
        if url:
            check(url.reveal())
    except ValueError as error:
        document.fault(path, str(error))
