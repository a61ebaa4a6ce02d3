"""The keys of the `models` section that compiling replaces. The others are inherited from `policy.py`."""

from gateway.config.policy import ModelSettings, TargetSettings
from gateway.config.schema import values as v
from gateway.config.schema.prices import Price
from gateway.config.schema.section import required, setting


class TargetSection(TargetSettings):
    provider: v.Label = required("A name from `providers`.")
    model: v.HeaderText | None = setting(None, "The name sent to the provider. Default: the caller's.")
    price: Price | None = setting(None, "In the policy's currency, or `free`. Default: the catalogue's.")


class ModelSection(ModelSettings):
    targets: v.OneOrMore[TargetSection] = required("Tried in order.")
