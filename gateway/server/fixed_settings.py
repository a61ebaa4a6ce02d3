"""The settings that a replica's workers open once, and must all agree on."""

from typing import TypeAlias

from gateway.config.faults import PolicyError
from gateway.config.policy import Policy

FixedSettings: TypeAlias = dict[str, object]


def fixed_settings_of(policy: Policy) -> FixedSettings:
    return {name: getattr(policy, name) for name in ("currency", "state", "cache_store", "ledger", "tracing")}


def refuse_changes(fixed: FixedSettings, new: Policy) -> None:
    if changed := [name for name, value in fixed.items() if value != getattr(new, name)]:
        raise PolicyError(*(f"`{name}` cannot change in a running gateway. Undo that, or restart." for name in changed))
