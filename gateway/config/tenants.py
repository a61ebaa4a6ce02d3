"""Compiles the `tenants` section."""

from collections.abc import Mapping

from gateway.config.document import Document
from gateway.config.models import is_pattern, pattern_for
from gateway.config.policy import Limits, Model, Tenant
from gateway.config.schema import LimitsSection, TenantSection, given
from gateway.config.validation import check_reference


def compile_tenant(document: Document, name: str, section: TenantSection, models: Mapping[str, Model]) -> Tenant:
    path = ("tenants", name)
    tenant = Tenant(
        name=name,
        models=None if section.models is None else frozenset(section.models),
        providers=None if section.providers is None else frozenset(section.providers),
        cost_center=section.cost_center,
        limits=_limits(section.limits),
        user_limits=_limits(section.user_limits),
    )
    # Not a fault: refusing the edit that removes a tenant's last key would leave that key working.
    if not section.keys:
        document.warn((*path, "keys"), "This tenant has no key, so it cannot call. `gateway keys new` makes one.")
    for index, provider in enumerate(section.providers or ()):
        check_reference(document, (*path, "providers", index), provider, "providers")
    for index, model_name in enumerate(section.models or ()):
        if model := models.get(model_name):
            if not any(tenant.may_reach(target.provider) for target in model.targets):
                message = "This tenant's `providers` rule out every target of this model. Add one of them there."
                document.warn((*path, "models", index), message)
        elif not _matches_a_pattern(document, model_name):
            check_reference(document, (*path, "models", index), model_name, "models")
    return tenant


def _limits(section: LimitsSection | None) -> Limits:
    return Limits(**{"burst": Tenant("").limits.burst, **given(section)})


def _matches_a_pattern(document: Document, name: str) -> bool:
    patterns = filter(is_pattern, document.names("models"))
    return not is_pattern(name) and any(pattern_for(pattern).fullmatch(name) for pattern in patterns)
