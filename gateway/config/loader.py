"""From files to a compiled policy, or to a list of everything that is wrong with them.

Keeps the garbage collector out of a load.
"""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import Field

from gateway.config.compile.compiler import check_url, compile_policy, read_settings
from gateway.config.compile.incremental import CompileCache
from gateway.config.compile.prompts import compile_prompt
from gateway.config.compile.tenants import compile_budgets
from gateway.config.faults import PolicyError
from gateway.config.policy import Policy
from gateway.config.schema.budgets import BudgetSection
from gateway.config.schema.prompts import PromptSection
from gateway.config.schema.section import Section
from gateway.config.schema.settings import NAMED_SECTIONS, ReportSection
from gateway.config.schema.validation import validate, validate_entries
from gateway.config.schema.values import OneOrMore
from gateway.config.source.document import PolicyDocument
from gateway.config.source.files import Stamp
from gateway.config.urls import check_ledger_url
from gateway.model.budget import Budget
from gateway.model.secret import Secret
from gateway.rules.prompts.rollout import Prompt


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
    path: Path,
    environ: Mapping[str, str] = os.environ,
    other_files: dict[Path, Stamp] | None = None,
    reusable: CompileCache | None = None,
) -> Policy:
    """Adds the files that the policy names to `other_files`, even if it has faults.

    A load that is given the same `reusable` as the last one is quicker, and has the same result.
    """
    reusable = reusable or CompileCache()
    with collector_paused(), closing(read_document(path, environ, reusable)) as document:
        try:
            return compile_document(document, reusable)
        finally:
            if other_files is not None:
                other_files |= document.other_files


def read_document(path: Path, environ: Mapping[str, str], reusable: CompileCache) -> PolicyDocument:
    """Read and parse as much of the policy as can be. `compile_document` raises for the rest."""
    return PolicyDocument(path, environ, NAMED_SECTIONS, reusable.trees, allow_incomplete=True)


def compile_document(document: PolicyDocument, reusable: CompileCache) -> Policy:
    policy = compile_policy(document, reusable) if document.is_complete else None
    if policy is None or document.faults:
        raise PolicyError(*document.faults)
    reusable.trees = document.trees
    return policy


def load_report_settings(path: Path, environ: Mapping[str, str] = os.environ) -> ReportSettings:
    """Reads nothing more, so that a report needs no provider's key."""
    document = PolicyDocument(path, environ, NAMED_SECTIONS)
    settings = read_settings(document, ReportSection, document.top.keys() & ReportSection.model_fields)
    check_url(document, ("ledger",), settings.ledger, check_ledger_url)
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
    document = PolicyDocument(path, environ, NAMED_SECTIONS)
    prompts = {}
    for name, section in validate_entries(document, "prompts", PromptSection):
        faults = len(document.faults)
        prompt = compile_prompt(document, name, section)
        if len(document.faults) == faults:
            prompts[name] = prompt
    return prompts


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would walk a large policy's tree again and again, find nothing, and stop every call meanwhile."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
