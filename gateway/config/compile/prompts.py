"""Compiles the `prompts` section."""

import re
from collections.abc import Mapping
from itertools import product

from gateway.config.compile.prompt_versions import compile_version
from gateway.config.faults import suggest
from gateway.config.policy import Model, Tenant
from gateway.config.schema.prompts import PromptSection
from gateway.config.schema.validation import check_reference
from gateway.config.source.document import Document
from gateway.config.source.tree import KeyPath
from gateway.model.version import Guard
from gateway.rules.rollout import BUCKETS, VERSION, Prompt, version_order

_NAME = re.compile(r"[\w.:/+-]{1,64}", re.ASCII)


def compile_prompt(document: Document, name: str, section: PromptSection) -> Prompt:
    """A reload may reuse the result, so reuse.py must know of whatever this reads beyond the section."""
    path = ("prompts", name)
    if not _NAME.fullmatch(name):
        document.fault(path, "This name goes into a header. Use at most 64 ASCII letters, digits and _ . : / + -")
    if not section.versions:
        document.fault((*path, "versions"), 'There is no version. Add one, such as 1.0.0: {system: "..."}.')
    versions = {}
    for number in sorted(section.versions, key=lambda number: version_order(number[:32]), reverse=True):
        if not VERSION.fullmatch(number):
            message = "A version is three numbers with no leading zeros. Write it like 1.0.0."
            document.fault((*path, "versions", number), message)
        versions[number] = compile_version(document, (*path, "versions", number), section.versions[number])
    guard = Guard(**section.guard.given()) if section.guard else None
    prompt = Prompt(name, versions, _shares(document, path, section), _pins(document, path, section), guard)
    if guard and prompt.candidates and not prompt.shares[-1][1]:
        message = "The stable version has no share, so the guard has nothing to compare with. Leave it a few percent."
        document.warn((*path, "guard"), message)
    return prompt


def warn_of_refusals(
    document: Document, tenant: Tenant, models: Mapping[str, Model], prompts: Mapping[str, Prompt]
) -> None:
    """For lists of a tenant's that refuse what its other list sends it to."""
    if not (tenant.models or tenant.prompts):
        return
    path = ("tenants", tenant.name)
    defaults = {model.name: model.prompt for name in tenant.models or () if (model := models.get(name))}
    for model_name, name in defaults.items():
        if name and not tenant.may_use_prompt(name):
            message = f"Calls to `{model_name}` get the prompt `{name}`, and will be refused. Add it here."
            document.warn((*path, "prompts"), message)
    used = {*(tenant.prompts or ()), *filter(None, defaults.values())}
    for prompt in (prompts[name] for name in sorted(used) if name in prompts):
        for number, buckets in prompt.shares:
            wanted = prompt.versions[number].content.model if buckets and number in prompt.versions else None
            if wanted and wanted in models and not tenant.may_use(models[wanted], wanted):
                message = f"{prompt.name}@{number} moves calls to `{wanted}`, and they will be refused. Add it here."
                document.warn((*path, "models"), message)


def _shares(document: Document, path: KeyPath, section: PromptSection) -> tuple[tuple[str, int], ...]:
    path = (*path, "rollout")
    if not section.rollout:
        if len(section.versions) > 1:
            message = "Several versions need a `rollout`. Add one, such as [{version: 1.0.0, percent: 100}]."
            document.fault(path, message)
        return tuple((number, BUCKETS) for number in section.versions)[:1]
    shares: dict[str, int] = {}
    for index, share in enumerate(section.rollout):
        _check_version(document, (*path, index, "version"), share.version, section)
        if share.version in shares:
            document.fault((*path, index, "version"), "This version is listed twice. Give it one share.")
        if share.percent * 100 % 1:
            document.fault((*path, index, "percent"), "A share has at most two decimals. Round it.")
        shares[share.version] = int(share.percent * 100)
    if (total := sum(share.percent for share in section.rollout)) != 100:
        document.fault(path, f"The shares sum to {total}. Make them sum to 100.")
    return tuple(shares.items())


def _pins(document: Document, path: KeyPath, section: PromptSection) -> dict[tuple[str | None, str | None], str]:
    pins: dict[tuple[str | None, str | None], str] = {}
    for index, pin in enumerate(section.pins):
        here = (*path, "pins", index)
        _check_version(document, (*here, "version"), pin.version, section)
        if pin.users is None and pin.tenants is None:
            document.fault(here, "This pins nobody. Add `users` or `tenants`.")
        for position, tenant in enumerate(pin.tenants or ()):
            check_reference(document, (*here, "tenants", position), tenant, "tenants")
        for who in product([None] if pin.tenants is None else pin.tenants, [None] if pin.users is None else pin.users):
            if pins.setdefault(who, pin.version) != pin.version:
                document.fault(here, "A user or tenant here is pinned to another version above. Keep one of the two.")
    return pins


def _check_version(document: Document, path: KeyPath, number: str, section: PromptSection) -> None:
    if number not in section.versions:
        document.fault(
            path, f"`{document.as_written(path)}` is not under `versions`. {suggest(number, section.versions)}"
        )
