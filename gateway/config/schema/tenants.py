"""The keys of the `tenants` and `operators` sections."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from gateway.config.policy import DeniableFeature, Role
from gateway.config.schema import values as v
from gateway.config.schema.budgets import BudgetSection
from gateway.config.schema.section import LimitsSection, Section, or_short_form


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
    budgets: v.OneOrMore[BudgetSection] = Field(
        default_factory=list, description="Caps on its spend. All of them apply."
    )
    deny: v.OneOrMore[v.Choice[DeniableFeature]] = Field(
        default_factory=list, description="Features of open-ended cost that it may not use."
    )


class OperatorSection(Section):
    key: Key
    role: v.Choice[Role]
